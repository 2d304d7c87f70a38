#include "kernels/cuda/device/reduce_problems.h"
#include "kernels/cuda/plan/levels.h"

namespace matlane::kernels::cuda {

void PlanStage(Planner& planner, std::span<const Task<Gather>> tasks) {
  BatchMemory& memory = planner.memory;
  KernelQueue<GatherProblem> copies(Method::kGather, LaunchGather);
  LevelQueues<IndexCheckProblem> checks(Method::kIndexCheck, LaunchIndexCheck);
  for (const auto& [gather, work] : tasks) {
    GatherProblem p = {.outer = gather->outer,
                       .count = gather->count,
                       .rows = gather->rows,
                       .unit_bytes = kVectorBytes,
                       .checked = gather->fault.present(),
                       .indices = static_cast<const int64_t*>(memory.Bind(*work, gather->indices)),
                       .x = memory.Bind(*work, gather->x),
                       .y = memory.Bind(*work, gather->y)};
    const int64_t row_bytes = gather->width * SizeOf(gather->dtype);
    while (row_bytes % p.unit_bytes != 0 || !IsAligned(p.x, p.unit_bytes) ||
           !IsAligned(p.y, p.unit_bytes)) {
      p.unit_bytes /= 2;
    }
    p.units = row_bytes / p.unit_bytes;
    copies.Add(DType::kUInt8, p, p.outer * p.count * p.units);
    if (!p.checked) continue;

    IndexCheckProblem check = {.indices = p.indices, .rows = p.rows, .count = p.count};
    for (size_t level = 0;; ++level) {
      const int64_t warps = check.warps();
      check.y = static_cast<int64_t*>(warps > 1 ? memory.Temporary(warps * sizeof(int64_t))
                                                : memory.Bind(*work, gather->fault));
      checks[level].Add(DType::kUInt8, check, warps * kWarpLanes);
      if (warps == 1) break;
      check.positions = check.y;
      check.count = warps;
    }
  }
  copies.Flush(planner);
  checks.Flush(planner);
}

}  // namespace matlane::kernels::cuda
