// Generated from proto/matlane/v1/operators.proto by `./run generate`. Do not edit.

// The operators' optional operands and parameters. docs/operators.md gives their meaning.

#ifndef MATLANE_OPTIONS_H_
#define MATLANE_OPTIONS_H_

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "matlane/activation.h"
#include "matlane/choices.h"
#include "matlane/tensor.h"

namespace matlane {

// activation(alpha * scale * (a - offset_a)(b - offset_b) + beta * c + bias).
struct GemmOptions {
  // Broadcasts to the result's shape. Of any dtype; an int32 result must hold it exactly.
  std::optional<Tensor> c;
  // Multiplies the product.
  double alpha = 1;
  // Multiplies c.
  double beta = 1;
  // Transpose a's last two logical dimensions.
  bool trans_a = false;
  // Transpose b's last two logical dimensions.
  bool trans_b = false;
  // [N], added to each row. Of any dtype, as c is.
  std::optional<Tensor> bias;
  // The result's dtype, which integer operands need.
  std::optional<DType> dst_dtype;
  // The zero point of an int8 or uint8 a, within its range.
  int32_t offset_a = 0;
  // The zero point of an int8 or uint8 b, within its range.
  int32_t offset_b = 0;
  // Multiplies each column of the product. A scalar or [N], of any dtype.
  std::optional<Tensor> scale;
  // Applied last. One of none, relu, gelu, silu or gelu_tanh.
  Activation activation = Activation::kNone;
  // The result's layout. One of dense, nz, zz or zn.
  Layout format_out = Layout::kDense;
  // Let a GPU round float32 operands to TF32.
  bool allow_tf32 = false;
};

// Products of differently sized matrices that lie inside two flat arrays.
struct StridedBatchMatmulOptions {
  // Each member's rows. Required.
  std::vector<int64_t> m;
  // Each member's columns. Required.
  std::vector<int64_t> n;
  // Each member's inner dimension. Required.
  std::vector<int64_t> k;
  // Leading dimensions in a. Required.
  std::vector<int64_t> lda;
  // Leading dimensions in b. Required.
  std::vector<int64_t> ldb;
  // Leading dimensions in the result. Required.
  std::vector<int64_t> ldc;
  // From one head to the next in a. Required.
  std::vector<int64_t> stride_a;
  // From one head to the next in b. Required.
  std::vector<int64_t> stride_b;
  // From one head to the next in the result. Required.
  std::vector<int64_t> stride_c;
  // Heads in each member.
  int64_t head_num = 1;
  // a's matrices are stored transposed.
  bool transpose_a = false;
  // b's matrices are stored transposed.
  bool transpose_b = false;
};

// alpha * x y + beta * mask, at the sparse mask's positions only.
struct MaskedMatmulOptions {
  // y is [*, N, K], which saves a transposition.
  bool trans_y = false;
  // Multiplies the product.
  double alpha = 1;
  // Multiplies the mask's values, which are added.
  double beta = 0;
};

// alpha * a b + beta * c, where a, b or both are sparse.
struct SparseMatmulOptions {
  // Broadcasts to the product's shape.
  std::optional<Tensor> c;
  // Multiplies the product.
  double alpha = 1;
  // Multiplies c.
  double beta = 1;
  // a is [*, K, M].
  bool trans_a = false;
  // For a sparse a and a dense b: how a row's products are combined. An empty row gives 0. One of
  // sum, mean, max or min.
  Reduction reduce = Reduction::kSum;
  // For two sparse operands: keep only so many of each row's largest entries.
  std::optional<int64_t> top_k;
};

// softmax(scale * q k^T where the mask is not zero) v.
struct SparseAttentionOptions {
  // If set, the operands and the result are [*, tokens, heads * D], as a projection leaves them.
  std::optional<int64_t> heads;
  // Multiplies the scores. It is 1 / sqrt(D) by default.
  std::optional<double> scale;
  // [B, N], where B is q's first batch dimension or 1: 1 keeps a key, and 0 excludes it.
  std::optional<Tensor> key_keep;
  // [M, N]: 1 keeps a position, and 0 excludes it.
  std::optional<Tensor> attn_keep;
};

// Builds a CSR, CSC, BSR or BSC tensor.
struct SparseCompressedTensorOptions {
  // The arrays' layout. One of csr, csc, bsr or bsc. Required.
  Layout layout = Layout();
  // The shape. Without it, the offsets' length and the largest plain index tell.
  std::optional<Shape> size;
  // Casts the values. To an integer dtype it truncates, as PyTorch does.
  std::optional<DType> dtype;
  // Refuse unsorted or duplicate indices instead of sorting and summing them.
  bool strict = false;
};

// Builds a COO tensor.
struct SparseCooTensorOptions {
  // The shape. Without it, each sparse dimension is its largest index plus one.
  std::optional<Shape> size;
  // Casts the values. To an integer dtype it truncates, as PyTorch does.
  std::optional<DType> dtype;
};

// Changes the layout, the dtype or both.
struct ConvertOptions {
  // The result's layout, if not x's: dense, coo, csr, csc, bsr, bsc, nz, zz or zn.
  std::optional<Layout> layout;
  // A block's size. Required for BSR and BSC, unless x has blocks.
  std::optional<std::array<int64_t, 2>> blocksize;
  // How many trailing dimensions of a dense x stay dense in a sparse result.
  int64_t dense_dim = 0;
  // The result's dtype, if not x's. To an integer dtype it rounds to nearest and saturates.
  std::optional<DType> dtype;
};

// Each element, raised to min and then lowered to max.
struct ClipOptions {
  // The least value: a number, or a tensor that broadcasts.
  std::optional<Tensor> min;
  // The greatest value, likewise.
  std::optional<Tensor> max;
};

// (x - mean) / sqrt(variance + epsilon) * weight + bias along the last axis.
struct LayerNormOptions {
  // [N], of any dtype. Multiplies each row.
  std::optional<Tensor> weight;
  // [N], of any dtype. Added to each row.
  std::optional<Tensor> bias;
  // Added to the variance.
  double epsilon = 1e-5;
};

// Part of a tensor along one axis, as Python's start:stop:step.
struct SliceOptions {
  // Negative ones count from the end.
  int64_t axis = 0;
  // The first index. Negative ones count from the end, and one past either end stops there.
  std::optional<int64_t> start;
  // The index to stop before, likewise.
  std::optional<int64_t> stop;
  // From one index to the next. Not 0.
  int64_t step = 1;
};

// The sum along axes. Integers and bools give int64.
struct SumOptions {
  // The axes to reduce, which by default are all. Negative ones count from the end.
  std::optional<Shape> axis;
  // Keep the reduced axes, with length 1.
  bool keepdims = false;
};

// The mean along axes. That of no elements is NaN.
struct MeanOptions {
  // The axes to reduce, which by default are all. Negative ones count from the end.
  std::optional<Shape> axis;
  // Keep the reduced axes, with length 1.
  bool keepdims = false;
};

// The largest element along axes, which must not be empty. NaN counts as the largest.
struct MaxOptions {
  // The axes to reduce, which by default are all. Negative ones count from the end.
  std::optional<Shape> axis;
  // Keep the reduced axes, with length 1.
  bool keepdims = false;
};

// The smallest element along axes, which must not be empty. NaN counts as the smallest.
struct MinOptions {
  // The axes to reduce, which by default are all. Negative ones count from the end.
  std::optional<Shape> axis;
  // Keep the reduced axes, with length 1.
  bool keepdims = false;
};

// The index of the largest element along an axis, and of equals the lowest. NaN counts as largest.
struct ArgmaxOptions {
  // Negative ones count from the end. Without it, x counts as flat.
  std::optional<int64_t> axis;
  // Keep the reduced axes, with length 1.
  bool keepdims = false;
};

// The k largest elements along an axis, and their indices.
struct TopKOptions {
  // At most the axis's length. Required.
  int64_t k = int64_t();
  // Negative ones count from the end.
  int64_t axis = -1;
};

// x / sqrt(mean(x^2) + epsilon) * weight along the last axis.
struct RmsNormOptions {
  // [N], of any dtype. Multiplies each row.
  std::optional<Tensor> weight;
  // Added to the mean. By default it is float64's machine epsilon for that dtype, or else
  // float32's.
  std::optional<double> epsilon;
};

// Sets each element to 0 with probability p, and divides the others by 1 - p.
struct DropoutOptions {
  // From 0 to 1.
  double p = 0.5;
  // One integer, which is needed unless p is 0. In a program it may be an input.
  std::optional<Tensor> seed;
};

// softmax(scale * q k^T + bias) v.
struct AttentionOptions {
  // The queries' heads. The result is [*, M, heads * Dv]. There is one by default.
  std::optional<int64_t> heads;
  // The heads of k and v, which must divide `heads`. Neighbouring query heads share one.
  std::optional<int64_t> kv_heads;
  // Multiplies the scores. It is 1 / sqrt(D) by default.
  std::optional<double> scale;
  // A query sees no key after its own. The last query's own key is the last key.
  bool causal = false;
  // A query sees only the keys that are fewer than so many places from its own.
  std::optional<int64_t> window;
  // Integers: the lengths of sequences that lie end to end, and each attend only to themselves.
  std::optional<Tensor> lengths;
  // Broadcasts to [*, heads, M, N], or to [*, M, N] without `heads`. A bool one keeps where true.
  std::optional<Tensor> bias;
};

// Attention along a graph's edges, as in PyG's TransformerConv, GATConv and GATv2Conv.
struct GraphAttentionOptions {
  // The result is [M, heads * Dv].
  int64_t heads = 1;
  // The formula for an edge's score. One of dot, gat or gatv2.
  Score score = Score::kDot;
  // For dot: multiplies the product. It is 1 / sqrt(D) by default.
  std::optional<double> scale;
  // For gat and gatv2: the leaky ReLU's slope.
  double negative_slope = 0.2;
  // For gatv2, which needs it: heads * D elements, in any shape.
  std::optional<Tensor> weight;
  // Floats: [E, heads], or [E] for all heads.
  std::optional<Tensor> bias;
  // [E, heads * D].
  std::optional<Tensor> edge_k;
  // [E, heads * Dv].
  std::optional<Tensor> edge_v;
  // Drops the weights [E, heads] with this probability, as Dropout would.
  double dropout = 0;
  // One integer, which is needed unless `dropout` is 0.
  std::optional<Tensor> seed;
};

// Combines the rows of x that have the same index. A group with no rows gives 0.
struct SegmentReduceOptions {
  // How many groups there are. The result is [size, *]. Required.
  int64_t size = int64_t();
  // How a group's rows are combined. One of sum, mean, max or min.
  Reduction reduce = Reduction::kSum;
};

// The int64 numbers of Python's range(start, stop, step).
struct ArangeOptions {
  // The first number. Required.
  int64_t start = int64_t();
  // The number to stop before. Required.
  int64_t stop = int64_t();
  // From one number to the next. Not 0.
  int64_t step = 1;
};

}  // namespace matlane

#endif  // MATLANE_OPTIONS_H_
