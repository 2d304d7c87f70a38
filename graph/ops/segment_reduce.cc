#include "graph/ops/operators.h"

namespace matlane::graph {

absl::StatusOr<Plan> PlanSegmentReduce(const Tensor&, const Tensor&, const SegmentReduceOptions&) {
  return absl::UnimplementedError("SCAFFOLD");
}

}  // namespace matlane::graph
