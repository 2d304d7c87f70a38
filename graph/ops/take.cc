#include "base/status.h"
#include "graph/ops/axes.h"
#include "graph/ops/checks.h"
#include "graph/ops/dense_steps.h"
#include "graph/ops/operators.h"

namespace matlane::graph {
namespace {

// The step itself checks the indices, so the host never reads them.
Results Lower(Lowering& lowering, const DenseTensor& x, const DenseTensor& indices, int axis,
              const Shape& shape) {
  ASSIGN_OR_RETURN(const DenseTensor y, lowering.NewTensor(x.dtype(), shape));
  if (indices.size() == 0) return ResultsOf(y);
  ASSIGN_OR_RETURN(const DenseTensor wide, Casted(lowering, indices, DType::kInt64));
  const bool only_checks = y.size() == 0;
  lowering.Add(Gather{.count = indices.size(),
                      .width = only_checks ? 0 : SizeAfter(x.shape(), axis),
                      .dtype = x.dtype(),
                      .indices = lowering.RefTo(wide),
                      .x = lowering.RefTo(x),
                      .y = lowering.RefTo(y),
                      .outer = only_checks ? 1 : SizeBefore(x.shape(), axis),
                      .rows = x.dim(axis),
                      .fault = lowering.NewIndexCheck("indices", x.dim(axis))});
  return ResultsOf(y);
}

}  // namespace

absl::StatusOr<Plan> PlanTake(const Tensor& x, const Tensor& indices, int64_t axis) {
  ASSIGN_OR_RETURN(const DenseTensor table, RequireDense("x", x));
  ASSIGN_OR_RETURN(const DenseTensor rows, RequireDense("indices", indices));
  if (IsFloat(rows.dtype()) || rows.dtype() == DType::kBool) {
    return Invalid("indices is ", DTypeName(rows.dtype()),
                   ", but must be int64, int32, int8 or uint8");
  }
  ASSIGN_OR_RETURN(const int along, NormalizedAxis("x", x.shape(), axis));
  Shape shape = x.shape();
  shape.insert(shape.erase(shape.begin() + along), rows.shape().begin(), rows.shape().end());
  if (std::ssize(shape) > kMaxRank) {
    return Invalid(HasShape("x", x.shape()), " and ", HasShape("indices", rows.shape()),
                   ", so the result would have rank ", shape.size(), "; the limit is ", kMaxRank);
  }
  // For the miss of the cache that a row is likely to start with.
  constexpr double kFlopsPerRow = 64;
  const int64_t size = SatProduct(shape);
  return Plan{
      .results = {TensorType{x.dtype(), shape}},
      .batch_key = BatchKey<Gather>(x.dtype()),
      .flops = size + kFlopsPerRow * (size > 0 ? size / SizeAfter(x.shape(), along) : rows.size()),
      .result_bytes = BytesOf(x.dtype(), shape),
      .lower = [=](Lowering& lowering) { return Lower(lowering, table, rows, along, shape); }};
}

}  // namespace matlane::graph
