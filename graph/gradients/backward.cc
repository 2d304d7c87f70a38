#include "graph/gradients/backward.h"

#include <numeric>

#include "graph/ops/dense_steps.h"
#include "graph/ops/operators.h"
#include "graph/ops/promotion.h"
#include "graph/ops/sparse_steps.h"

namespace matlane::graph {
namespace {

using Places = std::vector<std::optional<size_t>>;

// Puts a plan's results in their places, as soon as the plan has no more parts.
Results Placed(Lowering& lowering, std::vector<Tensor> results, const Places& places,
               size_t count) {
  if (Continuation then = lowering.TakeContinuation()) {
    return lowering.Continue(
        std::move(results), [=](Lowering& next, std::vector<Tensor> tensors) -> Results {
          ASSIGN_OR_RETURN(std::vector<Tensor> later, then(next, std::move(tensors)));
          return Placed(next, std::move(later), places, count);
        });
  }
  std::vector<Tensor> gradients(count);
  for (size_t i = 0; i < results.size(); ++i) {
    if (places[i]) gradients[*places[i]] = std::move(results[i]);
  }
  return gradients;
}

}  // namespace

Backward::Backward(Lowering& lowering, std::span<const std::string> wanted,
                   std::span<const Tensor> results, const Tensor& grad)
    : lowering_(lowering), results_(results), grad_(grad), gradients_(wanted.size()) {
  for (const std::string& name : wanted) places_.emplace(name, places_.size());
}

DType Backward::arithmetic() const { return ArithmeticDType(grad_.dtype()); }

std::optional<size_t> Backward::PlaceOf(const std::string& operand) const {
  const auto found = places_.find(operand);
  return found != places_.end() ? std::optional(found->second) : std::nullopt;
}

void Backward::Give(const std::string& operand, absl::FunctionRef<Term()> gradient) {
  const std::optional<size_t> place = PlaceOf(operand);
  if (place && status().ok()) gradients_[*place] = gradient().tensor;
}

void Backward::GiveAll(const std::vector<std::string>& operands, const absl::StatusOr<Plan>& plan) {
  if (!status().ok()) return;
  all_ = Check(plan.ok() ? plan->lower(lowering_) : plan.status());
  for (const std::string& operand : operands) places_of_all_.push_back(PlaceOf(operand));
}

Term Backward::Apply(const absl::StatusOr<Plan>& plan) {
  if (!status().ok()) return Of({});
  std::vector<Tensor> results = Check(plan.ok() ? plan->lower(lowering_) : plan.status());
  return Of(results.empty() ? Tensor() : std::move(results.front()));
}

Term Backward::Number(double value) {
  return Of(Check(Check(DenseTensor::FromVector<double>({}, {value})).CastTo(arithmetic())));
}

Term Backward::Wide(const Tensor& tensor) {
  const SparseTensor* sparse = tensor.sparse();
  if (sparse == nullptr) return Dense(tensor);
  return Apply(PlanConvert(tensor, {.dtype = arithmetic()}));
}

Term Backward::Dense(const Tensor& tensor) {
  return Apply(PlanConvert(tensor, {.layout = Layout::kDense, .dtype = arithmetic()}));
}

std::vector<int64_t> Backward::NewIndices(int64_t count) {
  if (const absl::Status room = lowering_.reserve()(SatMul(count, sizeof(int64_t))); !room.ok()) {
    Check<bool>(room);
  }
  return std::vector<int64_t>(status().ok() ? count : 0);
}

Results Backward::Finish() && {
  RETURN_IF_ERROR(status());
  if (all_) return Placed(lowering_, *std::move(all_), places_of_all_, gradients_.size());
  return std::move(gradients_);
}

Term Map1(MapFunction function, const Term& x, double parameter) {
  return x.backward->Apply(PlanMap(function, x.tensor, {.parameter = parameter}));
}

Term Map2(MapFunction function, const Term& a, const TermOrNumber& b) {
  return a.backward->Apply(PlanMap(function, a.tensor, {.b = b.In(*a.backward).tensor}));
}

Term Where(const Term& condition, const TermOrNumber& a, const TermOrNumber& b) {
  Backward& backward = *condition.backward;
  return backward.Apply(PlanMap(MapFunction::kWhere, a.In(backward).tensor,
                                {.b = b.In(backward).tensor, .condition = condition.tensor}));
}

Term Reshape(const Term& x, Shape shape) {
  // A sparse tensor's values may have one dimension more than the operator takes.
  Backward& backward = *x.backward;
  return backward.Of(backward.Check(x.tensor.stored_values().Reshaped(std::move(shape))));
}

Term BroadcastTo(const Term& x, Shape shape) {
  return x.backward->Apply(PlanBroadcastTo(x.tensor, std::move(shape)));
}

Term SwapAxes(const Term& x, int rank, int first, int second) {
  Shape axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  std::swap(axes[first], axes[second]);
  return x.backward->Apply(PlanPermuteDims(x.tensor, std::move(axes)));
}

Term Sum(const Term& x, const std::optional<Shape>& axes) {
  return x.backward->Apply(PlanSum(x.tensor, {axes, /*keepdims=*/true}));
}

Term Mean(const Term& x, const std::optional<Shape>& axes) {
  return x.backward->Apply(PlanMean(x.tensor, {axes, /*keepdims=*/true}));
}

Term Take(const Term& x, const Tensor& indices) {
  return x.backward->Apply(PlanTake(x.tensor, indices, 0));
}

Term SegmentSum(const Term& x, const Tensor& index, int64_t size) {
  return x.backward->Apply(PlanSegmentReduce(x.tensor, index, {size}));
}

}  // namespace matlane::graph
