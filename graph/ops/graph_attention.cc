#include "graph/ops/operators.h"

namespace matlane::graph {

absl::StatusOr<Plan> PlanGraphAttention(const Tensor&, const Tensor&, const Tensor&, const Tensor&,
                                        const GraphAttentionOptions&) {
  return absl::UnimplementedError("SCAFFOLD");
}

absl::StatusOr<Plan> PlanGraphAttentionGrad(const Tensor&, const Tensor&, const Tensor&,
                                            const Tensor&, const Tensor&,
                                            const GraphAttentionOptions&) {
  return absl::UnimplementedError("SCAFFOLD");
}

}  // namespace matlane::graph
