#ifndef MATLANE_KERNELS_CUDA_PLAN_BATCH_PLAN_H_
#define MATLANE_KERNELS_CUDA_PLAN_BATCH_PLAN_H_

#include <span>
#include <vector>

#include "absl/status/status.h"
#include "kernels/cuda/plan/estimates.h"
#include "kernels/cuda/plan/planner.h"

namespace matlane::kernels::cuda {

// The commands for the steps of one stage.
struct Stage {
  std::vector<Command> commands;
  Cost cost;
};

// A batch as one upload, a list of stages and one download. The batch must outlive it.
class BatchPlan {
 public:
  // Touches no device, except to keep what it derives from resident buffers, which may wait for
  // memory. So the caller must hold none. Every work's status must be OK.
  BatchPlan(std::span<Work* const> batch, SparseKernels sparse_kernels, Routing routing = {});

  int64_t device_bytes() const { return memory_.size(); }
  int64_t resident_bytes() const { return memory_.resident_bytes(); }

  // Binds the plan to device_bytes() at `block`, and enqueues the copy of its inputs. Call it once.
  absl::Status Upload(Context& context, std::byte* block);

  // They may be enqueued after Upload, in order.
  std::span<const Stage> stages() const { return stages_; }

  // Enqueues all stages. It may be repeated, which is how benchmarks time the kernels alone.
  absl::Status Launch(Context& context) const;

  // Returns when the outputs are in host memory.
  absl::Status Download(Context& context) const;

 private:
  void Plan();

  std::span<Work* const> batch_;
  SparseKernels sparse_kernels_;
  Routing routing_;
  BatchMemory memory_;
  std::vector<Stage> stages_;
  std::byte* block_ = nullptr;
};

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_PLAN_BATCH_PLAN_H_
