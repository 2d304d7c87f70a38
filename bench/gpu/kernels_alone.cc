#include "bench/gpu/kernels_alone.h"

#include "kernels/cuda/plan/batch_plan.h"

namespace matlane::kernels::cuda {

// Operands and results are resident in the backend's pool, so this one holds tables and
// temporaries.
KernelsAlone::KernelsAlone()
    : pool_(Must(MemoryPool::Create(0, int64_t{1} << 30, health_))),
      context_(Must(Context::Create(*pool_, /*staging_bytes=*/int64_t{1} << 20))) {}

absl::StatusOr<Enqueue> KernelsAlone::Prepare(std::span<Work* const> batch) {
  const BatchLayout layout(batch);
  ASSIGN_OR_RETURN(BatchPlan started, BatchPlan::Start(layout, {SparseKernels::kOwn}, *context_));
  const auto plan = std::make_shared<BatchPlan>(std::move(started));
  RETURN_IF_ERROR(EnqueueStages(plan->stages, *context_));
  RETURN_IF_ERROR(plan->Download(layout, *context_));
  return [this, plan] { return EnqueueStages(plan->stages, *context_); };
}

}  // namespace matlane::kernels::cuda
