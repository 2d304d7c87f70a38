// LayerNorm and RmsNorm.

#include <limits>

#include "base/status.h"
#include "graph/ops/checks.h"
#include "graph/ops/operators.h"
#include "graph/ops/promotion.h"

namespace matlane::graph {
namespace {

// The weight or the bias. An absent one is empty, and so has no Ref.
absl::StatusOr<DenseTensor> Affine(const char* name, const std::optional<Tensor>& operand,
                                   const DenseTensor& x) {
  if (!operand) return DenseTensor();
  if (operand->shape() != Shape{x.dim(-1)}) {
    return Invalid(HasShape(name, operand->shape()), ", but must be [", x.dim(-1), "]");
  }
  return RequireDense(name, *operand);
}

Results Lower(Lowering& lowering, DenseTensor x, DenseTensor weight, DenseTensor bias,
              double epsilon, bool centered) {
  const DType dtype = x.dtype();
  ASSIGN_OR_RETURN(weight, PromotedNumbers(lowering, "weight", weight, dtype));
  ASSIGN_OR_RETURN(bias, PromotedNumbers(lowering, "bias", bias, dtype));
  RETURN_IF_ERROR(Unify(lowering, dtype, {&x, &weight, &bias}));
  ASSIGN_OR_RETURN(const DenseTensor y, lowering.NewTensor(x.dtype(), x.shape()));
  if (y.size() > 0) {
    lowering.Add(LayerNorm{x.size() / x.dim(-1), x.dim(-1), x.dtype(), lowering.RefTo(x),
                           lowering.RefTo(weight), lowering.RefTo(bias), lowering.RefTo(y), epsilon,
                           centered});
  }
  return Rounded(lowering, dtype, {y});
}

absl::StatusOr<Plan> PlanNorm(const Tensor& operand, const LayerNormOptions& options,
                              bool centered) {
  ASSIGN_OR_RETURN(const DenseTensor x, RequireDense("x", operand, 1));
  RETURN_IF_ERROR(RequireFloat("x", x.dtype()));
  ASSIGN_OR_RETURN(const DenseTensor weight, Affine("weight", options.weight, x));
  ASSIGN_OR_RETURN(const DenseTensor bias, Affine("bias", options.bias, x));
  const double epsilon = options.epsilon;
  if (!(epsilon >= 0)) return Invalid("epsilon is ", epsilon, ", but must be at least 0");
  RETURN_IF_ERROR(CheckParameter("epsilon", epsilon, x.dtype()));
  return Plan{.results = {TypeLike(operand, x.dtype())},
              .batch_key = BatchKey<LayerNorm>(x.dtype()),
              .flops = 8.0 * x.size(),
              .result_bytes = x.buffer().size(),
              .lower = [=](Lowering& lowering) {
                return Lower(lowering, x, weight, bias, epsilon, centered);
              }};
}

}  // namespace

absl::StatusOr<Plan> PlanLayerNorm(const Tensor& x, const LayerNormOptions& options) {
  return PlanNorm(x, options, /*centered=*/true);
}

absl::StatusOr<Plan> PlanRmsNorm(const Tensor& x, const RmsNormOptions& options) {
  const double machine_epsilon = x.dtype() == DType::kFloat64
                                     ? std::numeric_limits<double>::epsilon()
                                     : std::numeric_limits<float>::epsilon();
  return PlanNorm(x,
                  {.weight = options.weight, .epsilon = options.epsilon.value_or(machine_epsilon)},
                  /*centered=*/false);
}

}  // namespace matlane::graph
