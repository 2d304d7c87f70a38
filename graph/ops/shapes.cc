#include "graph/ops/operators.h"

namespace matlane::graph {

absl::StatusOr<Plan> PlanPermuteDims(const Tensor&, std::vector<int64_t>) {
  return absl::UnimplementedError("SCAFFOLD");
}

absl::StatusOr<Plan> PlanSlice(const Tensor&, const SliceOptions&) {
  return absl::UnimplementedError("SCAFFOLD");
}

absl::StatusOr<Plan> PlanConcat(const std::vector<Tensor>&, int64_t) {
  return absl::UnimplementedError("SCAFFOLD");
}

absl::StatusOr<Plan> PlanBroadcastTo(const Tensor&, std::vector<int64_t>) {
  return absl::UnimplementedError("SCAFFOLD");
}

}  // namespace matlane::graph
