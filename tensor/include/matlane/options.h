// Generated from proto/matlane/v1/operators.proto by `./run generate`. Do not edit.

// The operators' optional operands and parameters. docs/operators.md gives their meaning.

#ifndef MATLANE_OPTIONS_H_
#define MATLANE_OPTIONS_H_

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "matlane/activation.h"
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
  // Applied last. One of none, relu or gelu.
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

// alpha * a b + beta * c, with a sparse and the rest dense.
struct SparseMatmulOptions {
  // Broadcasts to the product's shape.
  std::optional<Tensor> c;
  // Multiplies the product.
  double alpha = 1;
  // Multiplies c.
  double beta = 1;
  // a is [*, K, M].
  bool trans_a = false;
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

// (x - mean) / sqrt(variance + epsilon) * weight + bias along the last axis.
struct LayerNormOptions {
  // [N], of any dtype. Multiplies each row.
  std::optional<Tensor> weight;
  // [N], of any dtype. Added to each row.
  std::optional<Tensor> bias;
  // Added to the variance.
  double epsilon = 1e-5;
};

}  // namespace matlane

#endif  // MATLANE_OPTIONS_H_
