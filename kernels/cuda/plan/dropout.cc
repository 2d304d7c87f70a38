#include "kernels/cuda/plan/planner.h"

namespace matlane::kernels::cuda {

void PlanStage(Planner& planner, std::span<const Task<Dropout>> tasks) {
  KernelQueue<DropoutProblem> queue(Method::kDropout, LaunchDropout);
  for (const auto& [op, work] : tasks) {
    DropoutProblem p = {.count = op->count,
                        .seed = static_cast<const int64_t*>(planner.memory.Bind(*work, op->seed)),
                        .x = planner.memory.Bind(*work, op->x),
                        .y = planner.memory.Bind(*work, op->y),
                        .probability = op->probability,
                        .scale = op->scale()};
    p.vectorized = IsAligned(p.x) && IsAligned(p.y);
    queue.Add(op->dtype, p, CeilDiv(p.count, VectorSize(p.vectorized, op->dtype)));
  }
  queue.Flush(planner);
}

}  // namespace matlane::kernels::cuda
