// SparseMatmul and its gradient where b is sparse.

#ifndef MATLANE_GRAPH_OPS_SPARSE_B_PRODUCTS_H_
#define MATLANE_GRAPH_OPS_SPARSE_B_PRODUCTS_H_

#include "absl/status/statusor.h"
#include "graph/plan.h"
#include "matlane/options.h"

namespace matlane::graph {

// a may be sparse or dense.
absl::StatusOr<Plan> PlanTimesSparse(const Tensor& a, const Tensor& b,
                                     const SparseMatmulOptions& options);
absl::StatusOr<Plan> PlanTimesSparseGrad(const Tensor& a, const Tensor& b, const Tensor& grad,
                                         const SparseMatmulOptions& options);

}  // namespace matlane::graph

#endif  // MATLANE_GRAPH_OPS_SPARSE_B_PRODUCTS_H_
