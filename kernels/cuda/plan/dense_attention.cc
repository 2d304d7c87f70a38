// Plans DenseAttention and its gradient.

#include <utility>

#include "kernels/cuda/device/dense_attention_problem.h"
#include "kernels/cuda/plan/estimates.h"
#include "kernels/cuda/plan/planner.h"

namespace matlane::kernels::cuda {
namespace {

// With the queries as its own side, and no results yet.
DenseAttentionProblem DenseAttentionProblemOf(const Planner& planner, const Work& work,
                                              const DenseAttention& op) {
  const Extents& bias_strides = op.bias.strides;
  return {.own = {op.queries, op.heads, planner.Bind(work, op.q), {}, bias_strides[2]},
          .other = {op.keys, op.kv_heads, planner.Bind(work, op.k), planner.Bind(work, op.v),
                    bias_strides[3]},
          .band = AttentionBand::Of(op),
          .depth = op.depth,
          .value_depth = op.value_depth,
          .group = op.heads / op.kv_heads,
          .scale = op.scale,
          .sequences = op.sequences,
          .offsets = static_cast<const int64_t*>(planner.memory.Bind(work, op.offsets)),
          .bias = planner.memory.Bind(work, op.bias.data),
          .bias_dtype = op.bias.dtype,
          .bias_member_stride = bias_strides[0],
          .bias_head_stride = bias_strides[1]};
}

void AddDenseAttention(KernelQueue<DenseAttentionProblem>& queue, const DenseAttention& op,
                       DenseAttentionProblem p) {
  p.value_slices = p.values_out != nullptr ? CeilDiv(p.value_depth, kAttentionSlice) : 0;
  p.factor_slices = p.factors_out != nullptr ? CeilDiv(p.depth, kAttentionSlice) : 0;
  queue.Add(AccumulatorOf(op.q.dtype), p,
            op.batch * p.own.heads * p.tiles() * p.slices() * kBlockThreads);
}

// `slices` blocks each walk over a tile's pairs, with `terms` multiply-adds for a pair.
Cost CostOfTiles(const DenseAttention& op, double pairs, int64_t slices, int64_t terms,
                 int64_t longest_walk) {
  // A tile reaches further than any one of its tokens, and may be far from full.
  const double edges = 2.0 * kAttentionTile * op.batch * op.heads * (op.queries + op.keys);
  const double per_pair = 2.0 * (terms + kAttentionSlice);
  return {(pairs + edges) * slices * per_pair,
          per_pair * longest_walk * kAttentionTile / kBlockThreads};
}

}  // namespace

Cost CostOf(const DenseAttention& op) {
  return CostOfTiles(op, MostPairs(op), CeilDiv(op.value_depth, kAttentionSlice), op.depth,
                     op.keys);
}

Cost CostOf(const DenseAttentionGrad& op) {
  const DenseAttention& f = op.forward;
  const double pairs =
      op.dscores.present() ? 1.0 * f.batch * f.heads * f.queries * f.keys : MostPairs(f);
  const int64_t depths = f.depth + f.value_depth;
  return CostOfTiles(
      f, pairs, depths / kAttentionSlice + 2, depths,
      op.pass == BackwardPass::kQueries ? 2 * f.keys : f.heads / f.kv_heads * f.queries);
}

void PlanStage(Planner& planner, std::span<const Task<DenseAttention>> tasks) {
  KernelQueue<DenseAttentionProblem> queue(Method::kDenseAttention, LaunchDenseAttention);
  for (const auto& [op, work] : tasks) {
    DenseAttentionProblem p = DenseAttentionProblemOf(planner, *work, *op);
    p.values_out = planner.memory.Bind(*work, op->y);
    AddDenseAttention(queue, *op, p);
  }
  queue.Flush(planner);
}

void PlanStage(Planner& planner, std::span<const Task<DenseAttentionGrad>> tasks) {
  KernelQueue<DenseAttentionProblem> queries(Method::kDenseAttentionQueries,
                                             LaunchDenseAttentionQueries);
  KernelQueue<DenseAttentionProblem> keys(Method::kDenseAttentionKeys, LaunchDenseAttentionKeys);
  for (const auto& [op, work] : tasks) {
    const DenseAttention& f = op->forward;
    const int64_t width = f.heads * f.value_depth;
    DenseAttentionProblem p = DenseAttentionProblemOf(planner, *work, f);
    p.own.values = planner.Bind(*work, MatrixView{op->g, f.q.dtype, width, 1, f.queries * width});
    if (op->pass == BackwardPass::kQueries) {
      p.statistics = planner.memory.Bind(*work, op->statistics_out);
      p.factors_out = planner.memory.Bind(*work, op->dq);
      p.dscores = planner.memory.Bind(*work, op->dscores);
      AddDenseAttention(queries, f, p);
    } else {
      std::swap(p.own, p.other);
      p.band = p.band.Transposed();
      p.statistics = planner.memory.Bind(*work, op->statistics);
      p.factors_out = planner.memory.Bind(*work, op->dk);
      p.values_out = planner.memory.Bind(*work, op->dv);
      AddDenseAttention(keys, f, p);
    }
  }
  queries.Flush(planner);
  keys.Flush(planner);
}

}  // namespace matlane::kernels::cuda
