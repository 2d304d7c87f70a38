// What a sparse tensor's metadata says, and whether it agrees with itself.

#ifndef MATLANE_TENSOR_SPARSE_FORM_H_
#define MATLANE_TENSOR_SPARSE_FORM_H_

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "matlane/tensor.h"

namespace matlane {

constexpr bool IsBlocked(Layout layout) { return layout == Layout::kBsr || layout == Layout::kBsc; }

constexpr bool CompressesColumns(Layout layout) {
  return layout == Layout::kCsc || layout == Layout::kBsc;
}

// How a sparse tensor is stored, apart from where its entries are.
struct SparseForm {
  Layout layout = Layout::kCoo;
  Shape shape;
  // The leading dimensions that the indices cover, batch dimensions included. The rest are dense.
  int sparse_rank = 0;
  int64_t block_rows = 1;
  int64_t block_cols = 1;
  DType index_dtype = DType::kInt64;
  // The members' entries are joined end to end, with no batch dimensions.
  bool flat = false;

  // These six see a batch of matrices, so they need a sparse_rank of at least 2.
  Shape batch_shape() const { return {shape.begin(), shape.begin() + sparse_rank - 2}; }
  int64_t members() const;
  int64_t rows() const { return shape[sparse_rank - 2]; }
  int64_t cols() const { return shape[sparse_rank - 1]; }
  // The compressed and the plain dimension, in blocks.
  int64_t major() const {
    return CompressesColumns(layout) ? cols() / block_cols : rows() / block_rows;
  }
  int64_t minor() const {
    return CompressesColumns(layout) ? rows() / block_rows : cols() / block_cols;
  }

  int64_t block_size() const { return block_rows * block_cols; }
  Shape dense_shape() const { return {shape.begin() + sparse_rank, shape.end()}; }
  // Values at each position.
  int64_t dense_size() const;
};

// Checks every invariant that needs no look at the indices. `name` is the operand's, for messages;
// it is empty where the arrays are operands themselves.
absl::StatusOr<SparseForm> DescribeSparse(const std::string& name, const SparseTensor& tensor);

// The shape of a tensor that was given none. If `scan` is false, the dimensions that depend on the
// largest index are left 0 and no index is read.
absl::StatusOr<Shape> InferSparseShape(const SparseTensor& tensor, bool scan);

// "mask.values", or "values" if `name` is empty.
std::string PartName(const std::string& name, const char* part);

// Calls `visit` with a span of an int32 or int64 array's elements.
template <typename Visit>
decltype(auto) VisitIndices(const DenseTensor& indices, Visit&& visit) {
  return indices.dtype() == DType::kInt32 ? visit(indices.elements<int32_t>())
                                          : visit(indices.elements<int64_t>());
}

}  // namespace matlane

#endif  // MATLANE_TENSOR_SPARSE_FORM_H_
