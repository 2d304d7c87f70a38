#include "graph/ops/operators.h"

namespace matlane::graph {

absl::StatusOr<Plan> PlanRmsNorm(const Tensor&, const RmsNormOptions&) {
  return absl::UnimplementedError("SCAFFOLD");
}

absl::StatusOr<Plan> PlanLogSoftmax(const Tensor&, int64_t) {
  return absl::UnimplementedError("SCAFFOLD");
}

}  // namespace matlane::graph
