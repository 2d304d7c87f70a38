#include <algorithm>

#include "base/status.h"
#include "graph/ops/checks.h"
#include "graph/ops/operators.h"
#include "graph/ops/sparse_steps.h"

namespace matlane::graph {
namespace {

// The index as int32 or int64 on the host, once it is known to be in range.
absl::StatusOr<DenseTensor> CheckedIndex(Lowering& lowering, const DenseTensor& given,
                                         int64_t size) {
  ASSIGN_OR_RETURN(DenseTensor index, lowering.OnHost(given));
  if (SizeOf(index.dtype()) < SizeOf(DType::kInt32)) {
    RETURN_IF_ERROR(lowering.reserve()(BytesOf(DType::kInt32, index.shape())));
    ASSIGN_OR_RETURN(index, index.CastTo(DType::kInt32));
  }
  RETURN_IF_ERROR(VisitIndices(index, [&](auto groups) {
    const auto bad = std::ranges::find_if(groups, [&](int64_t i) { return i < 0 || i >= size; });
    if (bad == groups.end()) return absl::OkStatus();
    return Invalid("index has ", *bad, " at position ", bad - groups.begin(),
                   ", which is out of range for a size of ", size);
  }));
  return index;
}

}  // namespace

absl::StatusOr<Plan> PlanSegmentReduce(const Tensor& x, const Tensor& index,
                                       const SegmentReduceOptions& options) {
  ASSIGN_OR_RETURN(const DenseTensor rows, RequireDense("x", x, 1));
  ASSIGN_OR_RETURN(const DenseTensor groups, RequireDense("index", index));
  RETURN_IF_ERROR(RequireFloat("x", x.dtype()));
  if (IsFloat(index.dtype()) || index.dtype() == DType::kBool) {
    return Invalid("index is ", DTypeName(index.dtype()), ", but must be of an integer dtype");
  }
  const int64_t count = rows.dim(0);
  if (index.shape() != Shape{count}) {
    return Invalid(HasShape("index", index.shape()), " and ", HasShape("x", x.shape()),
                   ", but index must be a vector with an element for each row of x");
  }
  if (count > kMostPatternColumns)
    return Exhausted("x has ", count, " rows; the limit is ", kMostPatternColumns);
  const int64_t size = options.size;
  if (size < 0) return Invalid("size is ", size, ", but cannot be negative");
  Shape shape = x.shape();
  shape[0] = size;
  const int64_t width = SatProduct(std::span(shape).subspan(1));

  const auto lower = [=](Lowering& lowering) -> Results {
    // An empty result needs no pattern, and its declared groups may be far more than the data.
    if (SatProduct(shape) == 0) {
      RETURN_IF_ERROR(CheckedIndex(lowering, groups, size).status());
      ASSIGN_OR_RETURN(const DenseTensor empty, lowering.NewTensor(rows.dtype(), shape));
      return ResultsOf(empty);
    }
    const auto sort = [&]() -> absl::StatusOr<OrderedPattern> {
      ASSIGN_OR_RETURN(const DenseTensor checked, CheckedIndex(lowering, groups, size));
      return Grouped(checked, size, lowering.reserve());
    };
    ASSIGN_OR_RETURN(const OrderedPattern pattern,
                     lowering.Derived<OrderedPattern>(ResidentStorage(groups.buffer()),
                                                      {"segments", {size}}, sort));
    ASSIGN_OR_RETURN(const DenseTensor b, rows.Reshaped({count, width}));
    ASSIGN_OR_RETURN(DenseTensor y, SparseProduct(lowering, pattern, /*values=*/{}, b,
                                                  {.reduce = options.reduce}, {size, width}));
    ASSIGN_OR_RETURN(y, y.Reshaped(shape));
    return ResultsOf(y);
  };
  return Plan{.results = {TensorType{x.dtype(), shape}},
              .batch_key = BatchKey<Spmm>(x.dtype()),
              .flops = 2.0 * rows.size(),
              .result_bytes = BytesOf(x.dtype(), shape),
              .lower = lower};
}

}  // namespace matlane::graph
