#include "kernels/ops/checks.h"
#include "kernels/ops/operators.h"
#include "tensor/status.h"

namespace matlane::kernels {
namespace {

// The weight or the bias. An absent one is empty, and so has no address.
absl::StatusOr<DenseTensor> Affine(const char* name, const std::optional<Tensor>& operand,
                                   const DenseTensor& x) {
  if (!operand) return DenseTensor();
  RETURN_IF_ERROR(RequireSameDType(name, operand->dtype(), "x", x.dtype()));
  if (operand->shape() != Shape{x.dim(-1)}) {
    return Invalid(HasShape(name, operand->shape()), ", but must be [", x.dim(-1), "]");
  }
  return RequireDense(name, *operand);
}

}  // namespace

absl::StatusOr<Plan> PlanLayerNorm(const Tensor& operand, const LayerNormOptions& options) {
  ASSIGN_OR_RETURN(const DenseTensor x, RequireDense("x", operand, 1));
  RETURN_IF_ERROR(RequireFloat("x", x.dtype()));
  ASSIGN_OR_RETURN(const DenseTensor weight, Affine("weight", options.weight, x));
  ASSIGN_OR_RETURN(const DenseTensor bias, Affine("bias", options.bias, x));
  const double epsilon = options.epsilon;
  if (!(epsilon >= 0)) return Invalid("epsilon is ", epsilon, ", but must be at least 0");
  return Plan{.batch_key = BatchKey<LayerNorm>(x.dtype()),
              .flops = 8.0 * x.size(),
              .result_bytes = x.buffer().size(),
              .lower = [=](Lowering& lowering) -> Results {
                ASSIGN_OR_RETURN(const DenseTensor y, lowering.NewTensor(x.dtype(), x.shape()));
                if (y.size() == 0) return ResultsOf(y);
                lowering.Add(LayerNorm{x.size() / x.dim(-1), x.dim(-1), x.dtype(),
                                       lowering.Address(x), lowering.Address(weight),
                                       lowering.Address(bias), lowering.Address(y), epsilon});
                return ResultsOf(y);
              }};
}

}  // namespace matlane::kernels
