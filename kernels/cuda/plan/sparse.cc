// Plans Sddmm and Spmm.

#include "kernels/cuda/plan/elementwise.h"
#include "kernels/cuda/plan/own_sparse.h"
#include "kernels/cuda/plan/planner.h"
#include "kernels/cuda/plan/sparse_library.h"

namespace matlane::kernels::cuda {

void PlanStage(Planner& planner, std::span<const Task<Sddmm>> tasks) {
  SparseLibrary library(planner);
  OwnSddmm own(planner);
  for (const auto& [op, work] : tasks) {
    const bool tied = op->ties.use != Ties::Use::kNone;
    SddmmProblem p = {.width = op->width,
                      .a = planner.Bind(*work, op->a),
                      .b = planner.Bind(*work, op->b),
                      .c = op->beta != 0 || tied ? planner.memory.Bind(*work, op->c) : nullptr,
                      .y = planner.memory.Bind(*work, op->y),
                      .y_stride = op->pattern->value_count(),
                      .alpha = op->alpha,
                      .beta = op->beta};
    if (!tied && !work->reproducible && library.TryAdd(*op->pattern, op->count, p)) continue;
    own.Add(own.CandidatesFor(*work, *op, p).Pick(planner.routing, op->a.dtype), *work, *op, p);
  }
  library.Flush();
  own.Flush();
}

void PlanStage(Planner& planner, std::span<const Task<Spmm>> tasks) {
  SparseLibrary library(planner);
  OwnSpmm own(planner);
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
    own.Add(OwnSpmm::CandidatesFor(*op, p).Pick(planner.routing, dtype), *work, *op, p);
  }
  library.Flush();
  own.Flush();
  chains.Flush(planner);
}

}  // namespace matlane::kernels::cuda
