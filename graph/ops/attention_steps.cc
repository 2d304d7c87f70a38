#include "graph/ops/attention_steps.h"

#include <utility>

#include "base/status.h"
#include "graph/ops/checks.h"
#include "graph/ops/dense_steps.h"
#include "graph/ops/promotion.h"

namespace matlane::graph {

absl::Status CheckAttentionFactors(const DenseTensor& q, const DenseTensor& k, const DenseTensor& v,
                                   int64_t heads) {
  const Shape batch = BatchShape(q.shape());
  if (k.shape() != WithMatrix(batch, k.dim(-2), q.dim(-1))) {
    return Invalid(HasShape("k", k.shape()), " and ", HasShape("q", q.shape()),
                   ", but they may differ only in their number of rows");
  }
  if (v.shape() != WithMatrix(batch, k.dim(-2), v.dim(-1))) {
    return Invalid(HasShape("v", v.shape()), " and ", HasShape("k", k.shape()),
                   ", but they may differ only in their last dimension");
  }
  if (heads < 1 || q.dim(-1) % heads != 0 || v.dim(-1) % heads != 0) {
    return Invalid("heads is ", heads,
                   ", but must be positive and divide the last dimensions of q (", q.dim(-1),
                   ") and v (", v.dim(-1), ")");
  }
  return absl::OkStatus();
}

Results AddBackwardPasses(Lowering& lowering, AttentionGrad by_queries, const GroupedEdges& by_keys,
                          const std::vector<Shape>& qkv) {
  const Attention& forward = by_queries.forward;
  std::vector<Tensor> gradients;
  for (const Shape& shape : qkv) {
    ASSIGN_OR_RETURN(gradients.emplace_back(), lowering.NewTensor(forward.dtype, shape));
  }
  const int64_t queries = forward.pattern->rows * forward.pattern->block_rows;
  ASSIGN_OR_RETURN(
      const DenseTensor statistics,
      lowering.NewTensor(ArithmeticDType(forward.dtype),
                         {forward.batch, queries, forward.heads, AttentionGrad::kStatistics}));
  AttentionGrad keys = {.pass = BackwardPass::kKeys,
                        .forward = forward,
                        .g = by_queries.g,
                        .statistics = lowering.RefTo(statistics),
                        .dk = lowering.RefTo(*gradients[1].dense()),
                        .dv = lowering.RefTo(*gradients[2].dense())};
  keys.forward.pattern = by_keys.pattern;
  keys.forward.edge_ids = lowering.RefTo(by_keys.ids);
  by_queries.statistics_out = lowering.RefTo(statistics);
  by_queries.dq = lowering.RefTo(*gradients[0].dense());
  lowering.Add(std::move(by_queries));
  if (keys.dv.present()) lowering.Add(std::move(keys));
  return gradients;
}

Results ZeroGradients(Lowering& lowering, DType dtype, const std::vector<Shape>& shapes) {
  std::vector<Tensor> gradients;
  for (const Shape& shape : shapes) {
    ASSIGN_OR_RETURN(gradients.emplace_back(), Zeros(lowering, dtype, shape));
  }
  return gradients;
}

}  // namespace matlane::graph
