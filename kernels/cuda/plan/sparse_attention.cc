// Plans Attention and AttentionGrad.

#include "kernels/cuda/device/edge_problem.h"
#include "kernels/cuda/plan/candidates.h"
#include "kernels/cuda/plan/lean.h"
#include "kernels/cuda/plan/partition.h"
#include "kernels/cuda/plan/pattern_tiles.h"
#include "kernels/cuda/plan/planner.h"
#include "kernels/cuda/plan/vector_rows.h"

namespace matlane::kernels::cuda {
namespace {

static_assert(AttentionGrad::kStatistics == kAttentionStatistics);

// The fewest elements of a row that one team takes, if the row is cut.
constexpr int64_t kAttentionPiece = 128;

// Pieces have at least `piece` elements, so that their partial sums stay small beside the pattern.
SparseRows AttentionRows(BatchMemory& memory, const Attention& op, int64_t piece) {
  return PartitionPattern(memory, *op.pattern, op.batch * op.heads,
                          std::max(kAttentionPiece, piece));
}

bool HasAlignedTokens(const EdgeProblem& p) {
  return IsAligned(p.q) && IsAligned(p.k) && IsAligned(p.v) && IsAligned(p.y);
}

bool FitsLeanAttention(const Attention& op, const EdgeProblem& p) {
  return IsLeanDType(op.dtype) && p.edge_k == nullptr && p.edge_v == nullptr &&
         (p.depth == 1 || IsVectorWidth(p.depth, op.dtype, kLeanWidest)) &&
         IsVectorWidth(p.value_depth, op.dtype, kLeanWidest) && HasAlignedTokens(p) &&
         IsAligned(p.weight) && SatMul(op.batch * op.heads, p.cols) < kLeanLimit &&
         IsLeanPattern(*op.pattern, op.batch * op.heads,
                       LeanLanesFor(std::max(p.depth, p.value_depth)));
}

// The kernels that give weighted means, and the merge of their pieces.
class SoftmaxStage {
 public:
  explicit SoftmaxStage(Planner& planner) : planner_(planner) {}

  Candidates CandidatesFor(const Work& work, const Attention& op, const EdgeProblem& p) const {
    const bool plain = !p.additive && p.bias == nullptr && p.edge_k == nullptr &&
                       p.edge_v == nullptr && p.seed == nullptr;
    Candidates candidates(plain ? Method::kAttention : Method::kEdgeSoftmax);
    if (FitsLeanAttention(op, p)) candidates.Add(Method::kAttentionLean);
    // A graph's columns may repeat, and a tile has one bit for each.
    if (!op.graph && IsVectorWidth(p.depth, op.dtype, kMostTileDepth) &&
        IsVectorWidth(p.value_depth, op.dtype, kMostTileDepth) && HasAlignedTokens(p)) {
      OfferTiles(planner_, work, *op.pattern, op.batch * op.heads,
                 {Method::kAttentionMma, op.dtype}, candidates);
    }
    return candidates;
  }

  // `method` is one of those.
  void Add(Method method, const Attention& op, EdgeProblem p) {
    if (method == Method::kAttentionMma) return AddTiles(op, p);
    if (method == Method::kAttentionLean) {
      p.rows = PartitionPattern(planner_.memory, *op.pattern, op.batch * op.heads, kLeanPiece);
      return AddLean(p, op.dtype);
    }
    p.rows = AttentionRows(planner_.memory, op, op.value_depth);
    method == Method::kAttention ? AddPlain(p, op.dtype) : AddGeneral(p, op.dtype);
  }

  void AddGeneral(EdgeProblem p, DType dtype) {
    p.partials = AddMerge(p, dtype).partials;
    p.slices = CeilDiv(p.softmax_width(), p.lanes * kColumnsPerLane);
    general_.Add(dtype, p, p.rows.strands() * p.slices * p.lanes);
  }

  void Flush() {
    tiles_.Flush(planner_);
    lean_.Flush(planner_);
    plain_.Flush(planner_);
    general_.Flush(planner_);
    merges_.Flush(planner_);
  }

 private:
  // For an attention with dot products and nothing else.
  void AddPlain(const EdgeProblem& e, DType dtype) {
    AttentionProblem p = AddMerge(e, dtype);
    p.vectorized =
        FillsVectors(p.depth, dtype) && FillsVectors(p.value_depth, dtype) && HasAlignedTokens(e);
    const int64_t vector = VectorSize(p.vectorized, dtype);
    p.lanes = LanesFor(std::max(p.depth, p.value_depth) / vector);
    p.slices = CeilDiv(p.value_depth, p.lanes * vector);
    plain_.Add(dtype, p, p.rows.strands() * p.slices * p.lanes);
  }

  void AddLean(const EdgeProblem& e, DType dtype) {
    const LeanAttentionProblem p = {.rows = LeanRowsOf(e.rows),
                                    .lanes = LeanLanesFor(std::max(e.depth, e.value_depth)),
                                    .heads = Divisor(e.heads),
                                    .keys = static_cast<uint32_t>(e.cols),
                                    .depth = static_cast<int>(e.depth),
                                    .value_depth = static_cast<int>(e.value_depth),
                                    .q = e.q,
                                    .k = e.k,
                                    .v = e.v,
                                    .key_keep = e.key_keep,
                                    .edge_ids = e.edge_ids,
                                    .weight = static_cast<const float*>(e.weight),
                                    .bias = static_cast<const float*>(e.bias),
                                    .seed = e.seed,
                                    .y = e.y,
                                    .partials = static_cast<float*>(AddMerge(e, dtype).partials),
                                    .dropout = e.dropout,
                                    .scale = e.additive ? 1 : static_cast<float>(e.scale),
                                    .negative_slope = static_cast<float>(e.negative_slope),
                                    .kept_factor = static_cast<float>(e.kept_factor),
                                    .additive = e.additive,
                                    .shared_bias = e.shared_bias};
    lean_.Add(dtype, p, e.rows.strands() * p.lanes);
  }

  void AddTiles(const Attention& op, const EdgeProblem& e) {
    const AttentionMmaProblem p = {
        .pattern = TilesOf(planner_.memory, *op.pattern, op.batch * op.heads),
        .heads = e.heads,
        .keys = e.cols,
        .depth = static_cast<int>(e.depth),
        .value_depth = static_cast<int>(e.value_depth),
        .q = e.q,
        .k = e.k,
        .v = e.v,
        .key_keep = e.key_keep,
        .y = e.y,
        .scale = static_cast<float>(e.scale)};
    tiles_.AddBlocks(op.dtype, p, p.pattern.blocks());
  }

  AttentionProblem AddMerge(const EdgeProblem& e, DType dtype) {
    const int64_t width = e.softmax_width();
    const int64_t partials = e.rows.piece_strands() * (width + kAttentionStatistics);
    const AttentionProblem p = {
        .rows = e.rows,
        .heads = e.heads,
        .keys = e.cols,
        .depth = e.depth,
        .value_depth = width,
        .q = e.q,
        .k = e.k,
        .v = e.v,
        .key_keep = e.key_keep,
        .y = e.y,
        .statistics = e.statistics,
        .partials = planner_.memory.Temporary(partials * SizeOf(AccumulatorOf(dtype))),
        .scale = e.scale};
    merges_.Add(dtype, p, p.rows.piece_strands() * width);
    return p;
  }

  Planner& planner_;
  KernelQueue<AttentionMmaProblem> tiles_{Method::kAttentionMma, LaunchAttentionMma};
  KernelQueue<LeanAttentionProblem> lean_{Method::kAttentionLean, LaunchAttentionLean};
  KernelQueue<AttentionProblem> plain_{Method::kAttention, LaunchAttention};
  KernelQueue<EdgeProblem> general_{Method::kEdgeSoftmax, LaunchEdgeSoftmax};
  KernelQueue<AttentionProblem> merges_{Method::kAttentionMerge, LaunchAttentionMerge};
};

// Without its rows.
EdgeProblem ProblemOf(BatchMemory& memory, const Work& work, const Attention& op) {
  const auto bind = [&](const InputRef& ref) { return memory.Bind(work, ref); };
  return {.heads = op.heads,
          .cols = op.pattern->cols * op.pattern->block_cols,
          .depth = op.depth,
          .value_depth = op.value_depth,
          .q = bind(op.q),
          .k = bind(op.k),
          .v = bind(op.v),
          .key_keep = static_cast<const uint8_t*>(bind(op.key_keep)),
          .edge_ids = static_cast<const int32_t*>(bind(op.edge_ids)),
          .weight = bind(op.weight),
          .bias = bind(op.bias),
          .edge_k = bind(op.edge_k),
          .edge_v = bind(op.edge_v),
          .seed = op.dropout > 0 ? static_cast<const int64_t*>(bind(op.seed)) : nullptr,
          .additive = op.additive,
          .shared_bias = op.shared_bias,
          .scale = op.scale,
          .negative_slope = op.negative_slope,
          .dropout = op.dropout,
          .kept_factor = op.dropout < 1 ? 1 / (1 - op.dropout) : 0,
          .y = bind(op.y),
          .lanes = LanesFor(CeilDiv(std::max(op.depth, op.value_depth), kColumnsPerLane))};
}

}  // namespace

void PlanStage(Planner& planner, std::span<const Task<Attention>> tasks) {
  SoftmaxStage stage(planner);
  for (const auto& [op, work] : tasks) {
    const EdgeProblem p = ProblemOf(planner.memory, *work, *op);
    stage.Add(stage.CandidatesFor(*work, *op, p).Pick(planner.routing, op->dtype), *op, p);
  }
  stage.Flush();
}

void PlanStage(Planner& planner, std::span<const Task<AttentionGrad>> tasks) {
  SoftmaxStage statistics(planner);
  KernelQueue<EdgeProblem> sums(Method::kAttentionGrad, LaunchAttentionGrad);
  KernelQueue<EdgeProblem> merges(Method::kAttentionGradMerge, LaunchAttentionGradMerge);
  BatchMemory& memory = planner.memory;
  for (const auto& [op, work] : tasks) {
    const Attention& forward = op->forward;
    const DType dtype = forward.dtype;
    const int64_t bytes = SizeOf(AccumulatorOf(dtype));
    const int64_t widest = std::max(forward.depth, forward.value_depth);
    EdgeProblem p = ProblemOf(memory, *work, forward);
    p.rows = AttentionRows(memory, forward, 2 * widest * bytes);
    p.by_keys = op->pass == BackwardPass::kKeys;
    p.g = memory.Bind(*work, op->g);
    p.statistics = memory.Bind(*work, p.by_keys ? op->statistics : InputRef(op->statistics_out));
    if (!p.by_keys) statistics.AddGeneral(p, dtype);

    p.first = memory.Bind(*work, p.by_keys ? op->dk : op->dq);
    p.second = memory.Bind(*work, p.by_keys ? op->dv : op->dweight_parts);
    p.first_width = p.first != nullptr ? p.depth : 0;
    p.second_width = p.second == nullptr ? 0 : p.by_keys ? p.value_depth : p.depth;
    p.rows_per_part = op->dweight_parts.present() ? op->queries_per_part : 1;
    p.dbias = memory.Bind(*work, op->dbias);
    p.dedge_k = memory.Bind(*work, op->dedge_k);
    p.dedge_v = memory.Bind(*work, op->dedge_v);
    const int64_t partials = p.rows.piece_strands() * (p.first_width + p.second_width);
    p.partials = memory.Temporary(partials * bytes);
    p.slices = CeilDiv(widest, p.lanes * kColumnsPerLane);
    sums.Add(dtype, p, p.gradient_strands() * p.slices * p.lanes);
    merges.Add(dtype, p, partials);
  }
  statistics.Flush();
  sums.Flush(planner);
  merges.Flush(planner);
}

}  // namespace matlane::kernels::cuda
