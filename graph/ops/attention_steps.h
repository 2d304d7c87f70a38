// What SparseAttention and GraphAttention share: a check, and the fused backward pass.

#ifndef MATLANE_GRAPH_OPS_ATTENTION_STEPS_H_
#define MATLANE_GRAPH_OPS_ATTENTION_STEPS_H_

#include <vector>

#include "graph/lowering.h"
#include "graph/ops/edges.h"

namespace matlane::graph {

// q is [*, M, heads * D], k [*, N, heads * D] and v [*, N, heads * Dv]. Their ranks are at least 2.
absl::Status CheckAttentionFactors(const DenseTensor& q, const DenseTensor& k, const DenseTensor& v,
                                   int64_t heads);

// Adds both steps, and gives dq, dk and dv with the shapes of `qkv`. `by_queries` has the forward
// step, g, which is not empty, and any other gradients that are wanted.
Results AddBackwardPasses(Lowering& lowering, AttentionGrad by_queries, const GroupedEdges& by_keys,
                          const std::vector<Shape>& qkv);

// The gradients of a result that is empty.
Results ZeroGradients(Lowering& lowering, DType dtype, const std::vector<Shape>& shapes);

}  // namespace matlane::graph

#endif  // MATLANE_GRAPH_OPS_ATTENTION_STEPS_H_
