#include "graph/ops/checks.h"

#include <algorithm>

#include "base/status.h"
#include "tensor/sizes.h"
#include "tensor/tiles.h"

namespace matlane::graph {

std::string HasShape(const char* name, const Shape& shape) {
  return absl::StrCat(name, " has shape ", FormatShape(shape));
}

absl::Status CheckOperand(const char* name, const Tensor& tensor, int min_rank) {
  const int64_t rank = std::ssize(tensor.shape());
  if (rank > kMaxRank) return Invalid(name, " has rank ", rank, "; the limit is ", kMaxRank);
  if (rank < min_rank) {
    return Invalid(HasShape(name, tensor.shape()), ", but needs a rank of at least ", min_rank);
  }
  if (tensor.sparse() != nullptr) return DescribeSparse(name, *tensor.sparse()).status();
  if (tensor.tiled() != nullptr) return CheckTiled(name, *tensor.tiled());
  if (tensor.dense() == nullptr) return CheckCompressed(name, *tensor.compressed_weights());
  return absl::OkStatus();
}

absl::Status CheckNotSparse(const char* name, const Tensor& tensor, int min_rank) {
  if (tensor.sparse() == nullptr) return CheckOperand(name, tensor, min_rank);
  return Invalid(name, " is ", LayoutName(tensor.layout()), ", but cannot be sparse; convert it");
}

absl::StatusOr<DenseTensor> RequireDense(const char* name, const Tensor& tensor, int min_rank) {
  if (tensor.dense() == nullptr) {
    return Invalid(name, " is ", LayoutName(tensor.layout()), ", but must be dense; convert it");
  }
  RETURN_IF_ERROR(CheckOperand(name, tensor, min_rank));
  return *tensor.dense();
}

absl::StatusOr<SparseForm> RequireSparse(const char* name, const Tensor& tensor) {
  if (tensor.sparse() != nullptr) return DescribeSparse(name, *tensor.sparse());
  return Invalid(name, " is ", LayoutName(tensor.layout()), ", but must be sparse; convert it");
}

absl::StatusOr<SparseForm> RequireSparseMatrices(const char* name, const Tensor& tensor) {
  ASSIGN_OR_RETURN(SparseForm form, RequireSparse(name, tensor));
  if (form.sparse_rank != std::ssize(form.shape)) {
    return Invalid(name, " has dense dimensions ", FormatShape(form.dense_shape()),
                   ", which this operator does not support");
  }
  if (form.sparse_rank < 2) {
    return Invalid(HasShape(name, form.shape), ", but needs a rank of at least 2");
  }
  return form;
}

absl::StatusOr<std::optional<SparseForm>> RequireDenseOrSparse(const char* name,
                                                               const Tensor& tensor) {
  std::optional<SparseForm> form;
  if (tensor.sparse() != nullptr) {
    ASSIGN_OR_RETURN(form, DescribeSparse(name, *tensor.sparse()));
  } else {
    RETURN_IF_ERROR(RequireDense(name, tensor).status());
  }
  return form;
}

absl::Status RequireFloat(const char* name, DType dtype) {
  if (IsFloat(dtype)) return absl::OkStatus();
  return Invalid(name, " is ", DTypeName(dtype),
                 ", but must be float64, float32, float16 or bfloat16");
}

absl::Status RequireSameDType(const char* name, DType dtype, const char* other_name, DType other) {
  if (dtype == other) return absl::OkStatus();
  return Invalid(name, " is ", DTypeName(dtype), ", but ", other_name, " is ", DTypeName(other),
                 "; cast ", name, " to ", DTypeName(other), ", or ", other_name, " to ",
                 DTypeName(dtype));
}

absl::Status RequireBroadcastsTo(const char* name, const Shape& shape, const Shape& target) {
  if (Broadcast(shape, target) == target) return absl::OkStatus();
  return Invalid(HasShape(name, shape), ", which does not broadcast to ", FormatShape(target));
}

absl::Status CheckGradient(const Tensor& grad, const Shape& shape, DType dtype) {
  RETURN_IF_ERROR(CheckOperand("grad", grad));
  if (grad.shape() != shape) {
    return Invalid(HasShape("grad", grad.shape()), ", but ", HasShape("the result", shape));
  }
  if (grad.sparse() != nullptr || !IsFloat(grad.dtype())) return absl::OkStatus();
  if (grad.dtype() == dtype) return absl::OkStatus();
  return Invalid("grad is ", DTypeName(grad.dtype()), ", but the result is ", DTypeName(dtype),
                 "; cast grad to ", DTypeName(dtype));
}

std::optional<Shape> Broadcast(const Shape& a, const Shape& b) {
  Shape joint = a.size() >= b.size() ? a : b;
  const Shape& shorter = a.size() >= b.size() ? b : a;
  auto dim = joint.end() - std::ssize(shorter);
  for (int64_t other : shorter) {
    if (*dim == 1) *dim = other;
    if (other != 1 && other != *dim) return std::nullopt;
    ++dim;
  }
  return joint;
}

Shape BatchShape(const Shape& shape) {
  return {shape.begin(), shape.end() - std::min<int64_t>(2, std::ssize(shape))};
}

Shape WithMatrix(Shape batch, int64_t rows, int64_t cols) {
  batch.insert(batch.end(), {rows, cols});
  return batch;
}

int64_t BytesOf(DType dtype, const Shape& shape) {
  return SatMul(SatProduct(shape), SizeOf(dtype));
}

int64_t BytesAs(DType dtype, const Tensor& tensor) {
  const DenseTensor& values = tensor.stored_values();
  return tensor.bytes() - values.buffer().size() + BytesOf(dtype, values.shape());
}

}  // namespace matlane::graph
