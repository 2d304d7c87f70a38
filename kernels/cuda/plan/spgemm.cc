// Plans Spgemm, and estimates its cost.

#include <algorithm>

#include "kernels/cuda/device/spgemm_problem.h"
#include "kernels/cuda/plan/estimates.h"
#include "kernels/cuda/plan/planner.h"

namespace matlane::kernels::cuda {
namespace {

// A term may take a binary search and a place in a sort.
constexpr double kOperationsPerSparseTerm = 64;
constexpr int64_t kSampledTermsPerLane = 4;

SpgemmOperand BindSparse(BatchMemory& memory, const Work& work, const Pattern& pattern,
                         const InputRef& values) {
  return {memory.Constant<int64_t>(pattern.offset_buffer),
          memory.Constant<int32_t>(pattern.column_buffer), memory.Bind(work, values),
          pattern.members == 1 ? 0 : pattern.rows};
}

double LongestRun(const int64_t* offsets, int64_t runs) {
  int64_t longest = 0;
  for (int64_t i = 0; i < runs; ++i) longest = std::max(longest, offsets[i + 1] - offsets[i]);
  return static_cast<double>(longest);
}

int64_t SampledOutputs(const Spgemm& op) {
  return op.members() / op.sampled->members * op.sampled->entries();
}

}  // namespace

void PlanStage(Planner& planner, std::span<const Task<Spgemm>> tasks) {
  KernelQueue<SpgemmProblem> rows(Method::kSpgemmRows, LaunchSpgemmRows);
  KernelQueue<SpgemmProblem> samples(Method::kSpgemmSample, LaunchSpgemmSample);
  BatchMemory& memory = planner.memory;
  for (const auto& [op, work] : tasks) {
    SpgemmProblem p = {
        .a = BindSparse(memory, *work, *op->a, op->a_values),
        .b = BindSparse(memory, *work, *op->b, op->b_values),
        .member_rows = op->a->rows,
        .cols = op->b->cols,
        .dtype = op->dtype,
        .element_bytes = static_cast<int>(SizeOf(op->dtype)),
        .ranking = Ranking::Of(op->dtype, /*smallest_first=*/false, /*signed_zeros=*/false),
        .alpha = op->alpha,
        .offsets = static_cast<const int64_t*>(memory.Bind(*work, op->offsets)),
        .counts = static_cast<int64_t*>(memory.Bind(*work, op->counts)),
        .columns = static_cast<int32_t*>(memory.Bind(*work, op->columns)),
        .values = memory.Bind(*work, op->values)};
    if (op->sampled == nullptr) {
      rows.Add(DType::kFloat64, p, op->rows() * kBlockThreads);
      continue;
    }
    p.sampled = BindSparse(memory, *work, *op->sampled, nullptr);
    p.sampled_lines = op->sampled->members * op->sampled->rows;
    p.sampled_entries = op->sampled->entries();
    p.outputs = SampledOutputs(*op);
    p.lanes = LanesFor(op->terms / p.outputs / kSampledTermsPerLane);
    p.dots = op->mode == Spgemm::Mode::kSampleDots;
    samples.Add(DType::kFloat64, p, p.outputs * p.lanes);
  }
  rows.Flush(planner);
  samples.Flush(planner);
}

Cost CostOf(const Spgemm& op) {
  const double a_row = LongestRun(op.a->offsets().data(), op.a->members * op.a->rows);
  const auto terms = static_cast<double>(op.terms);
  if (op.sampled != nullptr) {
    return {kOperationsPerSparseTerm * (terms + SampledOutputs(op)),
            kOperationsPerSparseTerm * a_row};
  }
  // Each window looks at all of a's row again, and may have to choose among the kept entries.
  const double room = op.mode == Spgemm::Mode::kTopK ? LongestRun(op.offsets, op.rows()) : 0;
  const double per_term = kOperationsPerSparseTerm * (1 + (a_row + room) / kSpgemmSlots);
  const double row_terms = std::min(terms, static_cast<double>(op.b->entries()));
  return {per_term * terms + kOperationsPerSparseTerm * kBlockThreads * op.rows(),
          per_term * row_terms / kWarpLanes + kOperationsPerSparseTerm * a_row};
}

}  // namespace matlane::kernels::cuda
