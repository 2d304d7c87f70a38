#include "kernels/cuda/plan/batch_plan.h"

namespace matlane::kernels::cuda {

BatchPlan::BatchPlan(std::span<Work* const> batch, SparseKernels sparse_kernels)
    : batch_(batch), sparse_kernels_(sparse_kernels), memory_(batch) {
  Plan();
}

absl::Status BatchPlan::Upload(Context& context, std::byte* block) {
  const int64_t measured = memory_.size();
  block_ = block;
  memory_.Place(block);
  Plan();
  if (memory_.size() != measured) return absl::InternalError("a batch's two plans differ in size");
  return context.staging().Upload(memory_.Uploads(), block);
}

absl::Status BatchPlan::Launch(Context& context) const {
  for (const Command& command : commands_) {
    const ProfilerRange range(command.name);
    RETURN_IF_ERROR(command.enqueue(context));
  }
  return absl::OkStatus();
}

absl::Status BatchPlan::Download(Context& context) const {
  return context.staging().Download(memory_.Downloads(), block_);
}

void BatchPlan::Plan() {
  const ProfilerRange range("plan");
  Planner planner = {memory_, sparse_kernels_};
  ForEachStage(batch_, [&](auto tasks) {
    memory_.RecycleTemporaries();
    PlanStage(planner, tasks);
  });
  commands_ = std::move(planner.commands);
}

}  // namespace matlane::kernels::cuda
