#ifndef MATLANE_SERVER_STORE_PINNED_BUFFERS_H_
#define MATLANE_SERVER_STORE_PINNED_BUFFERS_H_

#include <cstdint>
#include <list>
#include <memory>
#include <mutex>

#include "absl/status/statusor.h"
#include "base/clock.h"
#include "base/mutex.h"
#include "kernels/gpu_backend.h"
#include "matlane/buffer.h"
#include "server/queue/memory_budget.h"

namespace matlane::server {

// Host memory for one team's tensors on their way to or from a GPU, which the card reads and writes
// in place. Pinning takes longer than the copy that it saves, so a block is kept for the team's
// next calls, and for no other team's. Create it as a shared_ptr. Thread-safe.
class PinnedBuffers final : public MemoryBudget::Cache,
                            public std::enable_shared_from_this<PinnedBuffers> {
 public:
  PinnedBuffers(kernels::Backend& backend, MemoryBudget& budget)
      : gpu_(kernels::GpuBackend::From(backend)), budget_(budget) {}

  // Uninitialised memory, for which the caller pays. It is pinned if it is large, and there is room
  // for that. Idle blocks, and what a block has beyond `bytes`, are charged to the budget.
  absl::StatusOr<Buffer> Allocate(int64_t bytes);

  // Frees the blocks that have been idle for a while.
  void DropUnused(Clock::time_point now = Clock::now());
  bool EvictOne() override;

 private:
  // Destroyed from the bottom up.
  struct Block {
    Block(MemoryBudget& budget, int64_t size) : size(size), charge(budget) {}

    const int64_t size;
    MemoryBudget::Reservation charge;
    std::shared_ptr<void> pages;
    std::shared_ptr<void> pin;
    Clock::time_point idle_since;
  };
  using Blocks = std::list<Block>;

  // One block, from the idle ones or else new; or none.
  Blocks Take(int64_t bytes);
  void Return(Blocks::iterator block);

  kernels::GpuBackend* const gpu_;
  MemoryBudget& budget_;
  std::once_flag registered_;
  Mutex mutex_;
  Blocks lent_ ABSL_GUARDED_BY(mutex_);
  // The most recently used is first.
  Blocks idle_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace matlane::server

#endif  // MATLANE_SERVER_STORE_PINNED_BUFFERS_H_
