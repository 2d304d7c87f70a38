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

// y = activation(alpha * scale * (a' - offset_a)(b' - offset_b) + beta * c + bias)
struct GemmOptions {
  std::optional<Tensor> c;
  double alpha = 1;
  double beta = 1;
  bool trans_a = false;
  bool trans_b = false;
  std::optional<Tensor> bias;
  std::optional<DType> dst_dtype;
  int32_t offset_a = 0;
  int32_t offset_b = 0;
  std::optional<Tensor> scale;
  Activation activation = Activation::kNone;
  Layout format_out = Layout::kDense;
  bool allow_tf32 = false;
};

// Each list has one entry per member of the batch.
struct StridedBatchMatmulOptions {
  std::vector<int64_t> m;
  std::vector<int64_t> n;
  std::vector<int64_t> k;
  std::vector<int64_t> lda;
  std::vector<int64_t> ldb;
  std::vector<int64_t> ldc;
  std::vector<int64_t> stride_a;
  std::vector<int64_t> stride_b;
  std::vector<int64_t> stride_c;
  int64_t head_num = 1;
  bool transpose_a = false;
  bool transpose_b = false;
};

struct MaskedMatmulOptions {
  bool trans_y = false;
  double alpha = 1;
  double beta = 0;
};

struct SparseCompressedTensorOptions {
  // Must be set, to kCsr, kCsc, kBsr or kBsc.
  Layout layout = Layout::kDense;
  std::optional<Shape> size;
  std::optional<DType> dtype;
  // Refuse unsorted or duplicate indices instead of sorting and summing them.
  bool strict = false;
};

struct SparseCooTensorOptions {
  std::optional<Shape> size;
  std::optional<DType> dtype;
};

struct ConvertOptions {
  std::optional<Layout> layout;
  // Rows and columns of a block. Needed for BSR and BSC, unless the input has blocks.
  std::optional<std::array<int64_t, 2>> blocksize;
  // How many trailing dimensions of a dense input stay dense.
  int64_t dense_dim = 0;
  std::optional<DType> dtype;
};

struct SparseMatmulOptions {
  std::optional<Tensor> c;
  double alpha = 1;
  double beta = 1;
  bool trans_a = false;
};

struct SparseAttentionOptions {
  std::optional<int64_t> heads;
  std::optional<double> scale;
  std::optional<Tensor> key_keep;
  std::optional<Tensor> attn_keep;
};

struct LayerNormOptions {
  std::optional<Tensor> weight;
  std::optional<Tensor> bias;
  double epsilon = 1e-5;
};

}  // namespace matlane

#endif  // MATLANE_OPTIONS_H_
