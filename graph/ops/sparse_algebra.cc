#include "graph/ops/operators.h"

namespace matlane::graph {

absl::StatusOr<Plan> PlanEliminateZeros(const Tensor&) {
  return absl::UnimplementedError("SCAFFOLD");
}

}  // namespace matlane::graph
