#include "graph/ops/operators.h"

namespace matlane::graph {

absl::StatusOr<Plan> PlanTake(const Tensor&, const Tensor&, int64_t) {
  return absl::UnimplementedError("SCAFFOLD");
}

}  // namespace matlane::graph
