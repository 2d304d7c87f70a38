#include "bench/gpu/kernels_alone.h"

#include "kernels/cuda/plan/batch_plan.h"

namespace matlane::kernels::cuda {

// Operands and results are resident in the backend's pool, so this one holds tables and
// temporaries.
KernelsAlone::KernelsAlone()
    : pool_(Must(MemoryPool::Create(0, int64_t{1} << 30, health_))),
      context_(Must(Context::Create(*pool_, /*staging_bytes=*/int64_t{1} << 20))) {}

absl::StatusOr<Enqueue> KernelsAlone::Prepare(std::span<Work* const> batch) {
  const auto plan = std::make_shared<BatchPlan>(batch, SparseKernels::kOwn);
  ASSIGN_OR_RETURN(MemoryPool::Block block, pool_->Allocate(plan->device_bytes(), stream()));
  RETURN_IF_ERROR(plan->Upload(*context_, block.get()));
  RETURN_IF_ERROR(plan->Launch(*context_));
  RETURN_IF_ERROR(plan->Download(*context_));
  return [this, plan, block = std::make_shared<MemoryPool::Block>(std::move(block))] {
    return plan->Launch(*context_);
  };
}

}  // namespace matlane::kernels::cuda
