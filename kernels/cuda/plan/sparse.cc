// Plans Sddmm and Spmm.

#include "kernels/cuda/device/aggregation_problems.h"
#include "kernels/cuda/plan/elementwise.h"
#include "kernels/cuda/plan/partition.h"
#include "kernels/cuda/plan/planner.h"
#include "kernels/cuda/plan/sparse_library.h"

namespace matlane::kernels::cuda {
namespace {

// The most elements of a row that one team takes. Pieces that must be merged are longer, and no
// shorter than the dense rows, so that their partial sums stay about as large as the pattern.
constexpr int64_t kSddmmPiece = 64;
constexpr int64_t kMergedPiece = 128;

// Eight lanes of 16 bytes read a whole cache line. More only add shuffles, unless rows are long.
constexpr int64_t kSddmmLanes = 8;
constexpr int64_t kSddmmVectorsPerLane = 8;

// Those that are absent do not count.
bool HaveVectorRows(std::initializer_list<Matrix> matrices, int64_t count, int64_t width) {
  return FillsVectors(width, matrices.begin()->dtype) &&
         std::ranges::all_of(matrices, [&](const Matrix& matrix) {
           return IsAligned(matrix.data) && FillsVectors(matrix.row_stride, matrix.dtype) &&
                  (count == 1 || FillsVectors(matrix.batch_stride, matrix.dtype));
         });
}

void* Partials(Planner& planner, const SparseRows& rows, int64_t width, DType dtype) {
  return planner.memory.Temporary(rows.piece_strands() * width * SizeOf(AccumulatorOf(dtype)));
}

}  // namespace

void PlanStage(Planner& planner, std::span<const Task<Sddmm>> tasks) {
  SparseLibrary library(planner);
  KernelQueue<SddmmProblem> queue(Method::kSddmm, LaunchSddmm);
  KernelQueue<SddmmTiesProblem> ties(Method::kSddmmTies, LaunchSddmmTies);
  for (const auto& [op, work] : tasks) {
    const bool tied = op->ties.use != Ties::Use::kNone;
    const Matrix extremes = planner.Bind(*work, op->ties.extremes);
    SddmmProblem p = {.width = op->width,
                      .a = planner.Bind(*work, op->a),
                      .b = planner.Bind(*work, op->b),
                      .c = op->beta != 0 || tied ? planner.memory.Bind(*work, op->c) : nullptr,
                      .y = planner.memory.Bind(*work, op->y),
                      .y_stride = op->pattern->value_count(),
                      .alpha = op->alpha,
                      .beta = op->beta};
    if (!tied && !work->reproducible && library.TryAdd(*op->pattern, op->count, p)) continue;
    p.rows = PartitionPattern(planner.memory, *op->pattern, op->count, kSddmmPiece);
    p.vectorized = HaveVectorRows({p.a, p.b, extremes}, op->count, p.width);
    const int64_t vectors = p.width / VectorSize(p.vectorized, p.a.dtype);
    p.lanes = LanesFor(std::max(std::min(vectors, kSddmmLanes), vectors / kSddmmVectorsPerLane));
    if (tied) {
      ties.Add(p.a.dtype, {p, extremes}, p.rows.strands() * p.lanes);
    } else {
      queue.Add(p.a.dtype, p, p.rows.strands() * p.lanes);
    }
  }
  library.Flush();
  queue.Flush(planner);
  ties.Flush(planner);
}

void PlanStage(Planner& planner, std::span<const Task<Spmm>> tasks) {
  SparseLibrary library(planner);
  KernelQueue<SpmmProblem> queue(Method::kSpmm, LaunchSpmm);
  KernelQueue<SpmmProblem> merges(Method::kSpmmMerge, LaunchSpmmMerge);
  KernelQueue<SpmmProblem> extremes(Method::kSpmmExtreme, LaunchSpmmExtreme);
  KernelQueue<SpmmProblem> extreme_merges(Method::kSpmmExtremeMerge, LaunchSpmmExtremeMerge);
  KernelQueue<SpmmTiesProblem> ties(Method::kSpmmTies, LaunchSpmmTies);
  MapQueue chains;
  for (const auto& [op, work] : tasks) {
    const Pattern& pattern = *op->pattern;
    const DType dtype = op->b.dtype;
    SpmmProblem p = {.width = op->width,
                     .values = planner.memory.Bind(*work, op->values),
                     .values_stride = op->values_stride,
                     .b = planner.Bind(*work, op->b),
                     .c = op->beta != 0 ? planner.Bind(*work, op->c) : Matrix{},
                     .y = {planner.memory.Bind(*work, op->y), dtype, op->width, 1,
                           pattern.rows * pattern.block_rows * op->width},
                     .alpha = op->alpha,
                     .beta = op->beta,
                     .reduce = op->reduce};
    if (!op->chain.empty()) {
      // The product's kernel has no registers for it.
      const Matrix y = p.y;
      p.y.data = planner.memory.Temporary(op->count * y.batch_stride * SizeOf(dtype));
      chains.AddChain(planner, p.y, planner.Bind(*work, op->chain), y, op->count,
                      pattern.rows * pattern.block_rows, op->width);
    }
    const bool tied = op->ties.use != Ties::Use::kNone;
    if (!tied && !work->reproducible && library.TryAdd(pattern, op->count, p)) continue;
    p.rows = PartitionPattern(planner.memory, pattern, op->count, std::max(kMergedPiece, p.width));
    p.partials = Partials(planner, p.rows, p.width, dtype);
    const Matrix targets = planner.Bind(*work, op->ties.extremes);
    const Matrix factors = planner.Bind(*work, op->ties.factors);
    p.vectorized = HaveVectorRows({p.b, p.y, targets, factors}, op->count, p.width);
    const int64_t threads = p.rows.strands() * (p.width / VectorSize(p.vectorized, dtype));
    const bool extreme = p.reduce == Reduction::kMax || p.reduce == Reduction::kMin;
    if (tied) {
      ties.Add(dtype, {p, targets, factors}, threads);
    } else {
      (extreme ? extremes : queue).Add(dtype, p, threads);
    }
    (extreme ? extreme_merges : merges).Add(dtype, p, p.rows.piece_strands() * p.width);
  }
  library.Flush();
  ties.Flush(planner);
  for (auto* kernel : {&queue, &merges, &extremes, &extreme_merges}) kernel->Flush(planner);
  chains.Flush(planner);
}

}  // namespace matlane::kernels::cuda
