#ifndef MATLANE_BENCH_GPU_KERNELS_ALONE_H_
#define MATLANE_BENCH_GPU_KERNELS_ALONE_H_

#include <memory>
#include <span>

#include "bench/gpu/peer.h"
#include "kernels/cuda/runtime/context.h"
#include "kernels/cuda/runtime/health.h"

namespace matlane::kernels::cuda {

// Launches a batch's kernels without the planning and waiting of a whole call. Sparse products run
// on the own kernels, even where a whole call would be given to cuSPARSE.
class KernelsAlone {
 public:
  KernelsAlone();

  cudaStream_t stream() const { return context_->stream(); }

  // Runs the batch to its end, and returns what enqueues it again. The batch must outlive that.
  absl::StatusOr<Enqueue> Prepare(std::span<Work* const> batch);

 private:
  Health health_;
  std::unique_ptr<MemoryPool> pool_;
  std::unique_ptr<Context> context_;
};

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_BENCH_GPU_KERNELS_ALONE_H_
