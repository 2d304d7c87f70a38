#include "graph/ops/seed.h"

#include "base/status.h"
#include "graph/ops/checks.h"
#include "graph/ops/dense_steps.h"

namespace matlane::graph {

absl::Status CheckDropout(const char* name, double probability, const std::optional<Tensor>& seed) {
  if (!(probability >= 0 && probability <= 1)) {
    return Invalid(name, " is ", probability, ", but must be from 0 to 1");
  }
  if (!seed) {
    return probability == 0 ? absl::OkStatus()
                            : Invalid("seed is missing, but is needed unless ", name, " is 0");
  }
  ASSIGN_OR_RETURN(const DenseTensor dense, RequireDense("seed", *seed));
  if (IsFloat(dense.dtype()) || dense.dtype() == DType::kBool) {
    return Invalid("seed is ", DTypeName(dense.dtype()), ", but must be an integer");
  }
  if (dense.size() == 1) return absl::OkStatus();
  return Invalid(HasShape("seed", dense.shape()), ", but must be one integer");
}

absl::StatusOr<kernels::Ref<const int64_t>> SeedRef(Lowering& lowering, const Tensor& seed) {
  ASSIGN_OR_RETURN(const DenseTensor wide, Casted(lowering, *seed.dense(), DType::kInt64));
  return kernels::Ref<const int64_t>(lowering.RefTo(wide));
}

}  // namespace matlane::graph
