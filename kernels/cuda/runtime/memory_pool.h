#ifndef MATLANE_KERNELS_CUDA_RUNTIME_MEMORY_POOL_H_
#define MATLANE_KERNELS_CUDA_RUNTIME_MEMORY_POOL_H_

#include <cuda_runtime_api.h>

#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "base/mutex.h"
#include "kernels/cuda/runtime/health.h"
#include "kernels/cuda/runtime/owned.h"

namespace matlane::kernels::cuda {

// The device memory that all streams share: a stream-ordered pool that keeps what it has mapped,
// under a limit. Thread-safe. Its memory is not cleared.
class MemoryPool {
 public:
  struct Release {
    void operator()(std::byte* data) const;

    MemoryPool* pool;
    cudaStream_t stream;
    int64_t bytes;
    bool resident;
  };
  // Aligned to 256. It may be dropped while work on its stream still needs it. Another stream may
  // use it once the host has waited for its own, and must have finished before it is dropped.
  using Block = std::unique_ptr<std::byte, Release>;

  // What a caller of Allocate holds already, in bytes.
  struct Holdings {
    // Its resident operands, without which it cannot run.
    int64_t resident;
    // The blocks of batches that cannot go on until it is done.
    int64_t paused;
  };

  // `health` must outlive the pool. A refusal is Temporary if it passes once others free memory.
  static absl::StatusOr<std::unique_ptr<MemoryPool>> Create(int device, int64_t limit,
                                                            Health& health);

  // Waits its turn until other streams leave room, so that a request is refused only if it cannot
  // fit beside the resident blocks. A caller with paused batches waits only briefly, or two streams
  // could wait for each other. No bytes give a null block.
  absl::StatusOr<Block> Allocate(int64_t bytes, cudaStream_t stream, Holdings held = {});

  // For a caller that holds a block. Never waits, and may reach into the pool's slack.
  absl::StatusOr<Block> AllocateExtra(int64_t bytes, cudaStream_t stream);

  // Counts `bytes` as resident, within kResidentShare of the limit. They go ahead of waiting
  // batches, and are refused if running ones do not leave room for them soon.
  absl::Status ReserveResident(int64_t bytes);

  // Turns a reservation into a block, or gives it up. Never waits.
  absl::StatusOr<Block> TakeResident(int64_t bytes, cudaStream_t stream) {
    return Take(bytes, stream, /*resident=*/true);
  }

  int64_t in_use() const;
  Health& health() const { return health_; }

 private:
  MemoryPool(int64_t limit, Health& health) : limit_(limit), health_(health) {}

  // Waits for room, and counts `bytes` as in use.
  absl::Status Reserve(int64_t bytes, int64_t paused_bytes);

  // `bytes` are already counted as in use.
  absl::StatusOr<Block> Take(int64_t bytes, cudaStream_t stream, bool resident = false);
  void Count(int64_t bytes, bool resident = false);

  const int64_t limit_;
  Health& health_;
  Owned<cudaMemPool_t, cudaMemPoolDestroy> pool_;
  // Held while waiting, so that small requests cannot starve a large one.
  Mutex turn_;
  mutable Mutex mutex_;
  std::condition_variable changed_;
  int64_t in_use_ ABSL_GUARDED_BY(mutex_) = 0;
  // The part of in_use_ that no batch's end will free.
  int64_t resident_ ABSL_GUARDED_BY(mutex_) = 0;
  // Resident bytes that wait for room, which batches must leave them.
  int64_t arriving_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_RUNTIME_MEMORY_POOL_H_
