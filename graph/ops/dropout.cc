#include "graph/ops/operators.h"

namespace matlane::graph {

absl::StatusOr<Plan> PlanDropout(const Tensor&, const DropoutOptions&) {
  return absl::UnimplementedError("SCAFFOLD");
}

}  // namespace matlane::graph
