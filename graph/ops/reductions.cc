#include "graph/ops/operators.h"

namespace matlane::graph {

absl::StatusOr<Plan> PlanSum(const Tensor&, const SumOptions&) {
  return absl::UnimplementedError("SCAFFOLD");
}

absl::StatusOr<Plan> PlanMean(const Tensor&, const MeanOptions&) {
  return absl::UnimplementedError("SCAFFOLD");
}

absl::StatusOr<Plan> PlanMax(const Tensor&, const MaxOptions&) {
  return absl::UnimplementedError("SCAFFOLD");
}

absl::StatusOr<Plan> PlanMin(const Tensor&, const MinOptions&) {
  return absl::UnimplementedError("SCAFFOLD");
}

absl::StatusOr<Plan> PlanArgmax(const Tensor&, const ArgmaxOptions&) {
  return absl::UnimplementedError("SCAFFOLD");
}

absl::StatusOr<Plan> PlanTopK(const Tensor&, const TopKOptions&) {
  return absl::UnimplementedError("SCAFFOLD");
}

}  // namespace matlane::graph
