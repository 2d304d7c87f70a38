// Checks of operands' metadata that operators share. `name` is the operand's, for messages.

#ifndef MATLANE_GRAPH_OPS_CHECKS_H_
#define MATLANE_GRAPH_OPS_CHECKS_H_

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "matlane/tensor.h"
#include "tensor/sparse_form.h"

namespace matlane::graph {

// "x has shape [2, 3]"
std::string HasShape(const char* name, const Shape& shape);

// Any kind of tensor: its rank is within the limit and its parts agree.
absl::Status CheckOperand(const char* name, const Tensor& tensor, int min_rank = 0);

// Dense, tiled or compressed: what Materialize takes.
absl::Status CheckNotSparse(const char* name, const Tensor& tensor, int min_rank = 0);

absl::StatusOr<DenseTensor> RequireDense(const char* name, const Tensor& tensor, int min_rank = 0);
absl::StatusOr<SparseForm> RequireSparse(const char* name, const Tensor& tensor);
// A batch of sparse matrices with no dense dimensions.
absl::StatusOr<SparseForm> RequireSparseMatrices(const char* name, const Tensor& tensor);

// Gives the form of one that is sparse.
absl::StatusOr<std::optional<SparseForm>> RequireDenseOrSparse(const char* name,
                                                               const Tensor& tensor);

absl::Status RequireFloat(const char* name, DType dtype);
absl::Status RequireSameDType(const char* name, DType dtype, const char* other_name, DType other);
absl::Status RequireBroadcastsTo(const char* name, const Shape& shape, const Shape& target);

// The gradient of a result of `shape` and `dtype`, in any layout. A dense one of floats must have
// that dtype.
absl::Status CheckGradient(const Tensor& grad, const Shape& shape, DType dtype);

// NumPy's rule. Empty if the shapes do not broadcast.
std::optional<Shape> Broadcast(const Shape& a, const Shape& b);

// All but the last two dimensions.
Shape BatchShape(const Shape& shape);
Shape WithMatrix(Shape batch, int64_t rows, int64_t cols);

// Saturates.
int64_t BytesOf(DType dtype, const Shape& shape);
// The size of a dense or sparse tensor, if its values had `dtype`.
int64_t BytesAs(DType dtype, const Tensor& tensor);

}  // namespace matlane::graph

#endif  // MATLANE_GRAPH_OPS_CHECKS_H_
