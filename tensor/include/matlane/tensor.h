// Tensors in every layout. The structs are plain descriptions: operators validate them on entry.

#ifndef MATLANE_TENSOR_H_
#define MATLANE_TENSOR_H_

#include <any>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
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

// A tensor whose elements are not in this process, described as far as it is known.
struct RemoteTensor {
  Layout layout = Layout::kDense;
  DType dtype = DType::kFloat32;
  Shape shape;
  // Says where the elements are, to whoever made this.
  std::any reference;
};

struct Handle;

// Any operand or result. Copies share the elements.
class Tensor {
 public:
  Tensor() = default;
  Tensor(DenseTensor dense) : value_(std::move(dense)) {}
  Tensor(SparseTensor sparse) : value_(std::move(sparse)) {}
  Tensor(TiledTensor tiled) : value_(std::move(tiled)) {}
  Tensor(CompressedWeights weights) : value_(std::move(weights)) {}
  explicit Tensor(RemoteTensor remote)
      : value_(std::make_shared<const RemoteTensor>(std::move(remote))) {}

  // Null if the tensor is of another kind.
  const DenseTensor* dense() const { return std::get_if<DenseTensor>(&value_); }
  const SparseTensor* sparse() const { return std::get_if<SparseTensor>(&value_); }
  const TiledTensor* tiled() const { return std::get_if<TiledTensor>(&value_); }
  const CompressedWeights* compressed_weights() const {
    return std::get_if<CompressedWeights>(&value_);
  }
  const RemoteTensor* remote() const {
    const auto* shared = std::get_if<std::shared_ptr<const RemoteTensor>>(&value_);
    return shared != nullptr ? shared->get() : nullptr;
  }
  // Null unless it is remote, with a reference of this type.
  template <typename Reference>
  const Reference* reference() const {
    return local() ? nullptr : std::any_cast<Reference>(&remote()->reference);
  }
  // Short for reference<Handle>(). Like Handle, it is defined by the client library.
  const Handle* handle() const;

  // Whether its elements are in this process.
  bool local() const { return remote() == nullptr; }

  // Compressed weights count as kZn.
  Layout layout() const;
  const Shape& shape() const;
  DType dtype() const;

  // The array that holds the elements, without any indices. Empty unless the tensor is local.
  const DenseTensor& stored_values() const;
  // The size of all its arrays in this process.
  int64_t bytes() const;

  // Validates the tensor and spells it out in this process. Duplicate entries are summed.
  absl::StatusOr<DenseTensor> ToDense() const;

 private:
  std::variant<DenseTensor, SparseTensor, TiledTensor, CompressedWeights,
               std::shared_ptr<const RemoteTensor>>
      value_;
};

// Compresses a matrix for use as Gemm's b.
absl::StatusOr<CompressedWeights> Compress(const DenseTensor& matrix);

}  // namespace matlane

#endif  // MATLANE_TENSOR_H_
