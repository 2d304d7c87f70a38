#include "kernels/cuda/plan/batch_plan.h"

#include <utility>

namespace matlane::kernels::cuda {

BatchPlan::BatchPlan(std::span<Work* const> batch, SparseKernels sparse_kernels, Routing routing)
    : batch_(batch), sparse_kernels_(sparse_kernels), routing_(std::move(routing)), memory_(batch) {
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
  for (const Stage& stage : stages_) {
    for (const Command& command : stage.commands) RETURN_IF_ERROR(command.Enqueue(context));
  }
  return absl::OkStatus();
}

absl::Status BatchPlan::Download(Context& context) const {
  return context.staging().Download(memory_.Downloads(), block_);
}

void BatchPlan::Plan() {
  const ProfilerRange range("plan");
  Planner planner = {memory_, sparse_kernels_, routing_};
  stages_.clear();
  ForEachStage(batch_, [&](auto tasks) {
    memory_.RecycleTemporaries();
    PlanStage(planner, tasks);
    Stage& stage = stages_.emplace_back(Stage{std::exchange(planner.commands, {})});
    for (const auto& task : tasks) stage.cost += CostOf(*task.primitive);
  });
}

}  // namespace matlane::kernels::cuda
