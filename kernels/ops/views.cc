// The operators that copy nothing, given canonical input.

#include <algorithm>

#include "kernels/ops/checks.h"
#include "kernels/ops/operators.h"
#include "kernels/ops/sparse_steps.h"
#include "tensor/status.h"

namespace matlane::kernels {
namespace {

Plan ViewPlan(const Tensor& result, std::function<Results(Lowering&)> lower) {
  return {.batch_key = BatchKey<Map>(result.dtype()),
          .result_bytes = result.bytes(),
          .lower = std::move(lower)};
}

}  // namespace

absl::StatusOr<Plan> PlanReshape(const Tensor& operand, Shape shape) {
  ASSIGN_OR_RETURN(const DenseTensor x, RequireDense("x", operand));
  if (std::ssize(shape) > kMaxRank) {
    return Invalid("shape has rank ", shape.size(), "; the limit is ", kMaxRank);
  }
  const std::string refusal =
      absl::StrCat(HasShape("x", x.shape()), ", which cannot be reshaped to ", FormatShape(shape));
  if (const auto unknown = std::find(shape.begin(), shape.end(), -1); unknown != shape.end()) {
    *unknown = 1;
    if (*std::min_element(shape.begin(), shape.end()) < 1) return Invalid(refusal);
    *unknown = x.size() / SatProduct(shape);
  }
  const absl::StatusOr<DenseTensor> y = x.Reshaped(std::move(shape));
  if (!y.ok()) return Invalid(refusal);
  return ViewPlan(*y, [y](Lowering&) -> Results { return ResultsOf(*y); });
}

absl::StatusOr<Plan> PlanValues(const Tensor& x) {
  ASSIGN_OR_RETURN(const SparseForm form, RequireSparse("x", x));
  return ViewPlan(x.stored_values(), [x, form](Lowering& lowering) -> Results {
    ASSIGN_OR_RETURN(const SparseTensor sorted,
                     Canonical("x", *x.sparse(), form, lowering.reserve()));
    return ResultsOf(sorted.values);
  });
}

absl::StatusOr<Plan> PlanWithValues(const Tensor& x, const Tensor& values) {
  ASSIGN_OR_RETURN(const SparseForm form, RequireSparse("x", x));
  if (values.dense() == nullptr) return RequireDense("values", values).status();
  // The values follow the canonical order, so that WithValues(x, Values(x)) is x.
  return ViewPlan(WithValues(*x.sparse(), *values.dense()), [=](Lowering& lowering) -> Results {
    ASSIGN_OR_RETURN(const SparseTensor sorted,
                     Canonical("x", *x.sparse(), form, lowering.reserve()));
    if (values.shape() != sorted.values.shape()) {
      return Invalid(HasShape("values", values.shape()), ", but x's are ",
                     FormatShape(sorted.values.shape()));
    }
    return ResultsOf(WithValues(sorted, *values.dense()));
  });
}

}  // namespace matlane::kernels
