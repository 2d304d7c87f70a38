// The operators that copy nothing.

#include <algorithm>

#include "base/status.h"
#include "graph/ops/checks.h"
#include "graph/ops/operators.h"
#include "graph/ops/sparse_steps.h"
#include "tensor/sparse_check.h"

namespace matlane::graph {
namespace {

Plan ViewPlan(const Tensor& result, std::function<Results(Lowering&)> lower) {
  return {.results = {TypeLike(result, result.dtype())},
          .batch_key = BatchKey<Map>(result.dtype()),
          .result_bytes = result.bytes(),
          .lower = std::move(lower)};
}

// Values apart from their indices have one meaning only if the indices need no sorting.
Plan CanonicalViewPlan(const SparseTensor& x, const SparseForm& form, const Tensor& result) {
  return ViewPlan(result, [=](Lowering&) -> Results {
    if (AnalysisOf(x) != nullptr) return ResultsOf(result);
    ASSIGN_OR_RETURN(const bool canonical, CheckIndices("x", x, form));
    if (canonical) return ResultsOf(result);
    return Invalid(
        "x has unsorted or duplicate indices, so the order of its values is ambiguous; convert it "
        "first");
  });
}

}  // namespace

absl::StatusOr<Plan> PlanReshape(const Tensor& operand, Shape shape) {
  ASSIGN_OR_RETURN(const DenseTensor x, RequireDense("x", operand));
  if (std::ssize(shape) > kMaxRank) {
    return Invalid("shape has rank ", shape.size(), "; the limit is ", kMaxRank);
  }
  const auto refuse = [&] {
    return Invalid(HasShape("x", x.shape()), ", which cannot be reshaped to ", FormatShape(shape));
  };
  Shape known = shape;
  if (const auto unknown = std::find(known.begin(), known.end(), -1); unknown != known.end()) {
    *unknown = 1;
    if (*std::min_element(known.begin(), known.end()) < 1) return refuse();
    *unknown = x.size() / SatProduct(known);
  }
  const absl::StatusOr<DenseTensor> y = x.Reshaped(std::move(known));
  if (!y.ok()) return refuse();
  return ViewPlan(*y, [y](Lowering&) -> Results { return ResultsOf(*y); });
}

absl::StatusOr<Plan> PlanStopGradient(const Tensor& x) {
  // A sparse result must be canonical.
  if (x.sparse() != nullptr) return PlanConvert(x, {});
  RETURN_IF_ERROR(RequireDense("x", x).status());
  return ViewPlan(x, [x](Lowering&) { return ResultsOf(x); });
}

absl::StatusOr<Plan> PlanValues(const Tensor& x) {
  ASSIGN_OR_RETURN(const SparseForm form, RequireSparse("x", x));
  return CanonicalViewPlan(*x.sparse(), form, x.stored_values());
}

absl::StatusOr<Plan> PlanWithValues(const Tensor& x, const Tensor& values) {
  ASSIGN_OR_RETURN(const SparseForm form, RequireSparse("x", x));
  if (values.dense() == nullptr) return RequireDense("values", values).status();
  if (values.shape() != x.stored_values().shape()) {
    return Invalid(HasShape("values", values.shape()), ", but x's are ",
                   FormatShape(x.stored_values().shape()));
  }
  return CanonicalViewPlan(*x.sparse(), form, WithValues(*x.sparse(), *values.dense()));
}

}  // namespace matlane::graph
