// The plans of the shape operators and of the sum for a sparse x. The host works out the structure,
// in time linear in the entries, and steps move the values.

#ifndef MATLANE_GRAPH_OPS_SPARSE_ALGEBRA_H_
#define MATLANE_GRAPH_OPS_SPARSE_ALGEBRA_H_

#include <cstdint>
#include <span>

#include "absl/status/statusor.h"
#include "graph/plan.h"
#include "matlane/options.h"

namespace matlane::graph {

absl::StatusOr<Plan> PlanSparsePermuteDims(const SparseTensor& x, std::span<const int64_t> axes);
absl::StatusOr<Plan> PlanSparseSlice(const SparseTensor& x, const SliceOptions& options);
absl::StatusOr<Plan> PlanSparseSum(const SparseTensor& x, const SumOptions& options);

}  // namespace matlane::graph

#endif  // MATLANE_GRAPH_OPS_SPARSE_ALGEBRA_H_
