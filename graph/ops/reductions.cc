// Sum, Mean, Max, Min, Argmax and TopK.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/status.h"
#include "graph/ops/axes.h"
#include "graph/ops/checks.h"
#include "graph/ops/dense_steps.h"
#include "graph/ops/operators.h"
#include "graph/ops/sparse_algebra.h"

namespace matlane::graph {
namespace {

using Kind = Reduce::Kind;

constexpr double kFlopsPerElement = 4;

// A checked call.
struct Reducing {
  DenseTensor x;
  AxisSet axes;
  // The result's.
  Shape shape;
};

absl::StatusOr<Reducing> Check(const Tensor& operand, const std::optional<Shape>& axis,
                               bool keepdims) {
  ASSIGN_OR_RETURN(const DenseTensor x, RequireDense("x", operand));
  ASSIGN_OR_RETURN(const AxisSet axes, NormalizedAxes(x.shape(), axis));
  return Reducing{x, axes, ReducedShape(x.shape(), axes, keepdims)};
}

// How many elements each of the result's stands for.
int64_t GroupSize(const Reducing& call) {
  return SatProduct(ReducedShape(call.x.shape(), ~call.axes, /*keepdims=*/false));
}

absl::Status RequireElements(const Reducing& call, const char* wanted) {
  if (GroupSize(call) > 0) return absl::OkStatus();
  return Invalid(HasShape("x", call.x.shape()), ", and an axis of length 0 has no ", wanted,
                 " element");
}

// `reduce` gives the result's elements in any shape.
Plan PlanOf(const Reducing& call, DType dtype,
            std::function<absl::StatusOr<DenseTensor>(Lowering&)> reduce) {
  return {.results = {TensorType{dtype, call.shape}},
          .batch_key = BatchKey<Reduce>(call.x.dtype()),
          .flops = kFlopsPerElement * call.x.size(),
          .result_bytes = BytesOf(dtype, call.shape),
          .lower = [shape = call.shape, reduce = std::move(reduce)](Lowering& lowering) -> Results {
            ASSIGN_OR_RETURN(DenseTensor y, reduce(lowering));
            ASSIGN_OR_RETURN(y, y.Reshaped(shape));
            return ResultsOf(y);
          }};
}

absl::StatusOr<DenseTensor> Mean(Lowering& lowering, const Reducing& call) {
  if (call.x.dtype() != DType::kFloat64) {
    return Reduced(lowering, Kind::kSum, call.x, call.axes, /*averages=*/true);
  }
  // The reciprocal's own rounding would show: 49 * (1 / 49) is not 1.
  ASSIGN_OR_RETURN(const DenseTensor sum, Reduced(lowering, Kind::kSum, call.x, call.axes));
  const auto count = static_cast<double>(GroupSize(call));
  ASSIGN_OR_RETURN(const DenseTensor divisor, DenseTensor::FromVector({}, std::vector{count}));
  return Mapped(lowering, MapFunction::kDivide, sum.shape(), sum, divisor);
}

absl::StatusOr<Plan> PlanExtreme(Kind kind, const Tensor& x, const std::optional<Shape>& axis,
                                 bool keepdims) {
  ASSIGN_OR_RETURN(const Reducing call, Check(x, axis, keepdims));
  RETURN_IF_ERROR(RequireElements(call, kind == Kind::kLargest ? "largest" : "smallest"));
  return PlanOf(call, x.dtype(),
                [=](Lowering& lowering) { return Reduced(lowering, kind, call.x, call.axes); });
}

struct Selection {
  DenseTensor values;
  DenseTensor indices;
};

absl::StatusOr<Selection> Largest(Lowering& lowering, const DenseTensor& x, int axis, int64_t k) {
  Shape shape = x.shape();
  shape[axis] = k;
  const int64_t inner = SizeAfter(shape, axis);
  Selection top;
  if (k > 1 && inner > 1) {
    // Several are only ever selected from a contiguous row.
    std::vector<int> order(x.rank());
    std::iota(order.begin(), order.end(), 0);
    std::vector<int> back = order;
    std::rotate(order.begin() + axis, order.begin() + axis + 1, order.end());
    std::rotate(back.begin() + axis, back.end() - 1, back.end());
    ASSIGN_OR_RETURN(const DenseTensor rows, Permuted(lowering, x, order));
    ASSIGN_OR_RETURN(top, Largest(lowering, rows, x.rank() - 1, k));
    ASSIGN_OR_RETURN(top.values, Permuted(lowering, top.values, back));
    ASSIGN_OR_RETURN(top.indices, Permuted(lowering, top.indices, back));
    return top;
  }
  ASSIGN_OR_RETURN(top.values, lowering.NewTensor(x.dtype(), shape));
  ASSIGN_OR_RETURN(top.indices, lowering.NewTensor(DType::kInt64, shape));
  if (top.values.size() == 0) return top;
  lowering.Add(Reduce{.outer = SizeBefore(shape, axis),
                      .length = x.dim(axis),
                      .inner = inner,
                      .dtype = x.dtype(),
                      .x = lowering.RefTo(x),
                      .y = lowering.RefTo(top.values),
                      .kind = Kind::kLargest,
                      .k = k,
                      .indices = lowering.RefTo(top.indices)});
  return top;
}

}  // namespace

absl::StatusOr<Plan> PlanSum(const Tensor& x, const SumOptions& options) {
  if (x.sparse() != nullptr) return PlanSparseSum(*x.sparse(), options);
  ASSIGN_OR_RETURN(const Reducing call, Check(x, options.axis, options.keepdims));
  return PlanOf(call, SumDType(x.dtype()), [call](Lowering& lowering) {
    return Reduced(lowering, Kind::kSum, call.x, call.axes);
  });
}

absl::StatusOr<Plan> PlanMean(const Tensor& x, const MeanOptions& options) {
  ASSIGN_OR_RETURN(const Reducing call, Check(x, options.axis, options.keepdims));
  RETURN_IF_ERROR(RequireFloat("x", x.dtype()));
  return PlanOf(call, x.dtype(), [call](Lowering& lowering) { return Mean(lowering, call); });
}

absl::StatusOr<Plan> PlanMax(const Tensor& x, const MaxOptions& options) {
  return PlanExtreme(Kind::kLargest, x, options.axis, options.keepdims);
}

absl::StatusOr<Plan> PlanMin(const Tensor& x, const MinOptions& options) {
  return PlanExtreme(Kind::kSmallest, x, options.axis, options.keepdims);
}

absl::StatusOr<Plan> PlanArgmax(const Tensor& x, const ArgmaxOptions& options) {
  std::optional<Shape> axes;
  if (options.axis) {
    ASSIGN_OR_RETURN(const int axis, NormalizedAxis("x", x.shape(), *options.axis));
    axes = Shape{axis};
  }
  ASSIGN_OR_RETURN(const Reducing call, Check(x, axes, options.keepdims));
  RETURN_IF_ERROR(RequireElements(call, "largest"));
  ASSIGN_OR_RETURN(const DenseTensor searched,
                   call.x.Reshaped(axes ? x.shape() : Shape{call.x.size()}));
  const int axis = axes ? static_cast<int>(axes->front()) : 0;
  return PlanOf(call, DType::kInt64, [=](Lowering& lowering) -> absl::StatusOr<DenseTensor> {
    ASSIGN_OR_RETURN(const Selection top, Largest(lowering, searched, axis, 1));
    return top.indices;
  });
}

absl::StatusOr<Plan> PlanTopK(const Tensor& operand, const TopKOptions& options) {
  ASSIGN_OR_RETURN(const DenseTensor x, RequireDense("x", operand));
  ASSIGN_OR_RETURN(const int axis, NormalizedAxis("x", x.shape(), options.axis));
  const int64_t k = options.k;
  if (k < 0 || k > x.dim(axis)) {
    return Invalid("k is ", k, ", but must be from 0 to ", x.dim(axis), ", the length of axis ",
                   axis, " of x");
  }
  Shape shape = x.shape();
  shape[axis] = k;
  // A comparison of a sort is a branch that cannot be predicted.
  constexpr double kFlopsPerComparison = 256;
  return Plan{.results = {TensorType{x.dtype(), shape}, TensorType{DType::kInt64, shape}},
              .batch_key = BatchKey<Reduce>(x.dtype()),
              .flops = kFlopsPerElement * x.size() +
                       kFlopsPerComparison * SatProduct(shape) * std::log2(std::max<int64_t>(k, 1)),
              .result_bytes = SatAdd(BytesOf(x.dtype(), shape), BytesOf(DType::kInt64, shape)),
              .lower = [=](Lowering& lowering) -> Results {
                ASSIGN_OR_RETURN(const Selection top, Largest(lowering, x, axis, k));
                return ResultsOf(top.values, top.indices);
              }};
}

}  // namespace matlane::graph
