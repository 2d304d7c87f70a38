#ifndef MATLANE_KERNELS_CUDA_PLAN_BATCH_PLAN_H_
#define MATLANE_KERNELS_CUDA_PLAN_BATCH_PLAN_H_

#include <map>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/cuda/plan/estimates.h"
#include "kernels/cuda/plan/planner.h"

namespace matlane::kernels::cuda {

// The commands for the steps of one stage.
struct Stage {
  std::vector<Command> commands;
  Cost cost;
};

// It may be repeated for all of a plan's stages, which is how kernels are timed alone.
absl::Status EnqueueStages(std::span<const Stage> stages, Context& context);

// The routes that some steps are to take if they can, by the address of the step's primitive.
using ChosenMethods = std::map<const void*, Method>;

// How to plan a batch.
struct PlanSettings {
  SparseKernels sparse_kernels = SparseKernels::kAuto;
  Routing routing;
  // The device memory of the batches that cannot go on until this one is done.
  int64_t paused_bytes = 0;
  ChosenMethods chosen;
  // For work that nobody has asked for. It takes only memory that is free, and nothing that it
  // derives becomes resident.
  bool optional = false;
};

// One pass of planning, in `memory`.
std::vector<Stage> PlanStages(const BatchLayout& layout, const PlanSettings& settings,
                              BatchMemory& memory);

// A batch as device memory, and the stages that compute its outputs there. It holds nothing of the
// batch, and serves any other with the same key (plan/batch_key.h).
struct BatchPlan {
  // Plans the batch in memory from the context's pool, and enqueues the copy of its inputs and
  // tables. If that memory is not free, it waits for it and plans again. Every work's status must
  // be OK.
  static absl::StatusOr<BatchPlan> Start(const BatchLayout& layout, const PlanSettings& settings,
                                         Context& context);

  // Enqueues the copy of another batch's inputs. The tables are still there.
  absl::Status Restart(const BatchLayout& layout, Context& context) const;

  // Returns when the outputs are in host memory.
  absl::Status Download(const BatchLayout& layout, Context& context) const;

  int64_t device_bytes() const;

  // Far more than all its copies need.
  double MostCopySeconds() const;

  std::vector<Stage> stages;
  std::vector<MemoryPool::Block> blocks;
  // Where the layout starts.
  std::byte* values = nullptr;
  // The resident buffers that it reads beside the works' own: patterns, and what they give.
  std::vector<Buffer> constants;
};

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_PLAN_BATCH_PLAN_H_
