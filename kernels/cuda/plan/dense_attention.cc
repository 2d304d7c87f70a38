// Plans DenseAttention and its gradient.

#include <utility>

#include "kernels/cuda/device/dense_attention_problem.h"
#include "kernels/cuda/device/tiles/problems.h"
#include "kernels/cuda/plan/candidates.h"
#include "kernels/cuda/plan/estimates.h"
#include "kernels/cuda/plan/planner.h"
#include "kernels/cuda/plan/vector_rows.h"

namespace matlane::kernels::cuda {
namespace {

// The tile kernels count tokens, and their statistics, in 32 bits.
constexpr int64_t kMostTokens = 1 << 29;
static_assert(kMostTokens * kQueryStatistics <= INT32_MAX);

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

// Whether a block of own tokens, which meets `others` tokens in each of `heads`, suits the tiles.
bool IsShortWalk(const DenseAttentionProblem& p, int64_t others, int64_t heads) {
  const int64_t reach = std::min(others, p.band.high - p.band.low + kOwnTokens);
  return SatMul(reach, heads) <= kMostWalkedTokens;
}

// For a problem whose own side is the queries.
bool FitsTiles(const DenseAttention& op, const DenseAttentionProblem& p) {
  const DType dtype = op.q.dtype;
  const bool bias_fits =
      p.bias == nullptr ||
      ((p.bias_dtype == DType::kBool || p.bias_dtype == DType::kFloat32 || p.bias_dtype == dtype) &&
       std::max(p.own.bias_stride, p.other.bias_stride) <= kMostBiasStride);
  return IsHalf(dtype) && op.queries < kMostTokens && op.keys < kMostTokens &&
         IsVectorWidth(p.depth, dtype, kMostTileDepth) &&
         IsVectorWidth(p.value_depth, dtype, kMostTileDepth) && bias_fits &&
         HaveAlignedRows({p.own.factors, p.own.values, p.other.factors, p.other.values},
                         op.batch) &&
         IsShortWalk(p, op.keys, 1);
}

// The tile kernels store two elements at once.
bool HasAlignedResults(const DenseAttentionProblem& p) {
  return IsAligned(p.values_out, sizeof(uint32_t)) && IsAligned(p.factors_out, sizeof(uint32_t));
}

int64_t TileBlocks(const DenseAttention& op, const DenseAttentionProblem& p) {
  return op.batch * p.own.heads * CeilDiv(p.own.tokens, kOwnTokens);
}

Candidates DenseAttentionCandidates(const Planner& planner, const DenseAttention& op,
                                    const DenseAttentionProblem& p) {
  Candidates candidates(Method::kDenseAttention);
  if (FitsTiles(op, p) && HasAlignedResults(p) &&
      planner.routing.Allows({Method::kDenseAttentionMma, op.q.dtype})) {
    candidates.Add(Method::kDenseAttentionMma);
  }
  return candidates;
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
  KernelQueue<DenseAttentionProblem> tiles(Method::kDenseAttentionMma, LaunchDenseAttentionMma);
  for (const auto& [op, work] : tasks) {
    DenseAttentionProblem p = DenseAttentionProblemOf(planner, *work, *op);
    p.values_out = planner.memory.Bind(*work, op->y);
    if (DenseAttentionCandidates(planner, *op, p).preferred == Method::kDenseAttentionMma) {
      tiles.AddBlocks(op->q.dtype, p, TileBlocks(*op, p));
    } else {
      AddDenseAttention(queue, *op, p);
    }
  }
  queue.Flush(planner);
  tiles.Flush(planner);
}

void PlanStage(Planner& planner, std::span<const Task<DenseAttentionGrad>> tasks) {
  KernelQueue<DenseAttentionProblem> queries(Method::kDenseAttentionQueries,
                                             LaunchDenseAttentionQueries);
  KernelQueue<DenseAttentionProblem> keys(Method::kDenseAttentionKeys, LaunchDenseAttentionKeys);
  KernelQueue<DenseAttentionGradMmaProblem> tiles(Method::kDenseAttentionGradMma,
                                                  LaunchDenseAttentionGradMma);
  for (const auto& [op, work] : tasks) {
    const DenseAttention& f = op->forward;
    const int64_t width = f.heads * f.value_depth;
    DenseAttentionProblem p = DenseAttentionProblemOf(planner, *work, f);
    p.own.values = planner.Bind(*work, MatrixView{op->g, f.q.dtype, width, 1, f.queries * width});
    // The same for both passes, so that the keys' pass finds the scores behind its statistics.
    const bool tiled = FitsTiles(f, p) && IsShortWalk(p, f.queries, p.group) &&
                       planner.routing.Allows({Method::kDenseAttentionGradMma, f.q.dtype});
    if (op->pass == BackwardPass::kQueries) {
      p.statistics = planner.memory.Bind(*work, op->statistics_out);
      p.factors_out = planner.memory.Bind(*work, op->dq);
      p.dscores = planner.memory.Bind(*work, op->dscores);
    } else {
      std::swap(p.own, p.other);
      p.band = p.band.Transposed();
      p.statistics = planner.memory.Bind(*work, op->statistics);
      p.factors_out = planner.memory.Bind(*work, op->dk);
      p.values_out = planner.memory.Bind(*work, op->dv);
    }
    if (tiled && HasAlignedResults(p)) {
      const int results = p.factors_out != nullptr && p.values_out != nullptr ? 2 : 1;
      tiles.AddBlocks(f.q.dtype, {p, op->pass}, results * TileBlocks(f, p));
    } else {
      AddDenseAttention(op->pass == BackwardPass::kQueries ? queries : keys, f, p);
    }
  }
  tiles.Flush(planner);
  queries.Flush(planner);
  keys.Flush(planner);
}

}  // namespace matlane::kernels::cuda
