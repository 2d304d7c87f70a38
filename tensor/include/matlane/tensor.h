// Tensors in every layout. The structs are plain descriptions: operators validate them on entry.

#ifndef MATLANE_TENSOR_H_
#define MATLANE_TENSOR_H_

#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>
#include <variant>

#include "absl/status/statusor.h"
#include "matlane/dense_tensor.h"

namespace matlane {

enum class Layout { kDense, kCoo, kCsr, kCsc, kBsr, kBsc, kNz, kZz, kZn };

// "dense", "coo", "csr", ...
const char* LayoutName(Layout layout);
std::optional<Layout> ParseLayout(std::string_view name);

constexpr bool IsSparse(Layout layout) { return layout >= Layout::kCoo && layout <= Layout::kBsc; }
constexpr bool IsTiled(Layout layout) { return layout >= Layout::kNz; }

// Index arrays are int32 or int64.
//
// COO has `indices` [sparse dimensions, nnz] and `values` [nnz, dense...]. The others have
//   shape               (batch..., rows, columns, dense...)
//   compressed_indices  (batch..., compressed dimension + 1)
//   plain_indices       (batch..., nnz)
//   values              (batch..., nnz, [block rows, block columns], dense...)
// or, in the flat form that allows unequal nnz, the members' plain_indices and values joined end to
// end with no batch dimensions. Offsets start at 0 in each member.
struct SparseTensor {
  Layout layout = Layout::kCsr;
  Shape shape;
  DenseTensor indices;
  DenseTensor compressed_indices;
  DenseTensor plain_indices;
  DenseTensor values;

  // Stored entries, or blocks, in the whole batch.
  int64_t nnz() const;
};

// A dense tensor of logical shape `shape`, stored in the zero-padded tiles of a fractal format.
struct TiledTensor {
  DenseTensor data;
  Layout format = Layout::kNz;
  Shape shape;
};

// A matrix as its distinct non-zero `zn` tiles. compress_index is int32, and gives each tile's
// place in `tiles`, or -1 for a tile of zeros.
struct CompressedWeights {
  DenseTensor tiles;
  DenseTensor compress_index;
  Shape shape;
};

// Any operand or result. Copies share the elements.
class Tensor {
 public:
  Tensor() = default;
  Tensor(DenseTensor dense) : value_(std::move(dense)) {}
  Tensor(SparseTensor sparse) : value_(std::move(sparse)) {}
  Tensor(TiledTensor tiled) : value_(std::move(tiled)) {}
  Tensor(CompressedWeights weights) : value_(std::move(weights)) {}

  // Null if the tensor is of another kind.
  const DenseTensor* dense() const { return std::get_if<DenseTensor>(&value_); }
  const SparseTensor* sparse() const { return std::get_if<SparseTensor>(&value_); }
  const TiledTensor* tiled() const { return std::get_if<TiledTensor>(&value_); }
  const CompressedWeights* compressed_weights() const {
    return std::get_if<CompressedWeights>(&value_);
  }

  // Compressed weights count as kZn.
  Layout layout() const;
  const Shape& shape() const;
  DType dtype() const { return stored_values().dtype(); }

  // The array that holds the elements, without any indices.
  const DenseTensor& stored_values() const;
  // The size of all its arrays.
  int64_t bytes() const;

  // Validates the tensor and spells it out in this process. Duplicate entries are summed.
  absl::StatusOr<DenseTensor> ToDense() const;

 private:
  std::variant<DenseTensor, SparseTensor, TiledTensor, CompressedWeights> value_;
};

// Compresses a matrix for use as Gemm's b.
absl::StatusOr<CompressedWeights> Compress(const DenseTensor& matrix);

}  // namespace matlane

#endif  // MATLANE_TENSOR_H_
