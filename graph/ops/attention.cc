#include "graph/ops/operators.h"

namespace matlane::graph {

absl::StatusOr<Plan> PlanAttention(const Tensor&, const Tensor&, const Tensor&,
                                   const AttentionOptions&) {
  return absl::UnimplementedError("SCAFFOLD");
}

absl::StatusOr<Plan> PlanAttentionGrad(const Tensor&, const Tensor&, const Tensor&, const Tensor&,
                                       const AttentionOptions&) {
  return absl::UnimplementedError("SCAFFOLD");
}

}  // namespace matlane::graph
