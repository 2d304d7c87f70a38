#ifndef MATLANE_KERNELS_CUDA_RUNTIME_MEMORY_POOL_H_
#define MATLANE_KERNELS_CUDA_RUNTIME_MEMORY_POOL_H_

#include <cuda_runtime_api.h>

#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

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
    bool parked = false;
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

  // While one exists, nobody is refused for having waited too long. Its holder must use only
  // AllocateIfFree, and give up all its blocks when that fails, so that the wait ends.
  class OptionalUse {
   public:
    explicit OptionalUse(MemoryPool& pool);
    OptionalUse(const OptionalUse&) = delete;
    OptionalUse& operator=(const OptionalUse&) = delete;
    ~OptionalUse();

   private:
    MemoryPool& pool_;
  };

  // Names parked blocks.
  using Ticket = int64_t;

  // `health` must outlive the pool. A refusal is Temporary if it passes once others free memory.
  static absl::StatusOr<std::unique_ptr<MemoryPool>> Create(int device, int64_t limit,
                                                            Health& health);

  // Waits its turn until other streams leave room, so that a request is refused only if it cannot
  // fit beside the resident blocks. A caller with paused batches waits only briefly, or two streams
  // could wait for each other. No bytes give a null block.
  absl::StatusOr<Block> Allocate(int64_t bytes, cudaStream_t stream, Holdings held = {});

  // Never waits, and takes no room that another is waiting for.
  absl::StatusOr<Block> AllocateIfFree(int64_t bytes, cudaStream_t stream);

  // For a caller that holds a block. Never waits, and may reach into the pool's slack.
  absl::StatusOr<Block> AllocateExtra(int64_t bytes, cudaStream_t stream);

  // Counts `bytes` as resident, within kResidentShare of the limit. They go ahead of waiting
  // batches, and are refused if running ones do not leave room for them soon.
  absl::Status ReserveResident(int64_t bytes);

  // Turns a reservation into a block, or gives it up. Never waits.
  absl::StatusOr<Block> TakeResident(int64_t bytes, cudaStream_t stream) {
    return Take(bytes, stream, /*resident=*/true);
  }

  // Keeps blocks, whose work the host has waited for, for as long as their room is not needed.
  // They do not count as in use. Empty if they are too large, and so are freed.
  std::optional<Ticket> Park(std::vector<Block> blocks);
  // Empty if they were freed, or their room is needed now. Either of these uses the ticket up.
  std::optional<std::vector<Block>> Unpark(Ticket ticket, cudaStream_t stream);
  void Discard(Ticket ticket);

  static int64_t BytesOf(std::span<const Block> blocks);

  int64_t in_use() const;
  Health& health() const { return health_; }

 private:
  MemoryPool(int64_t limit, Health& health) : limit_(limit), health_(health) {}

  // Waits for room, and counts `bytes` as in use.
  absl::Status Reserve(int64_t bytes, int64_t paused_bytes);

  // `bytes` are already counted as in use.
  absl::StatusOr<Block> Take(int64_t bytes, cudaStream_t stream, bool resident = false);
  void Count(int64_t bytes, bool resident = false);

  bool IsPatienceSpent(std::chrono::steady_clock::time_point start) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Whether `bytes` more may be used without getting in the way of anyone who waits.
  bool IsFree(int64_t bytes) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Frees the blocks that were parked longest, until at most `most_bytes` are, and they fit beside
  // what is in use. Says whether it freed any.
  bool TrimParked(int64_t most_bytes);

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
  // The batches that wait for room.
  int waiting_ ABSL_GUARDED_BY(mutex_) = 0;
  int optional_uses_ ABSL_GUARDED_BY(mutex_) = 0;
  // Any thread may free parked blocks, so not on their own stream, which may be recording a graph.
  Owned<cudaStream_t, cudaStreamDestroy> parking_stream_;
  std::map<Ticket, std::vector<Block>> parked_ ABSL_GUARDED_BY(mutex_);
  int64_t parked_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  Ticket next_ticket_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_RUNTIME_MEMORY_POOL_H_
