#ifndef MATLANE_SERVER_CALL_LANE_MEMORY_H_
#define MATLANE_SERVER_CALL_LANE_MEMORY_H_

#include <cstdint>
#include <memory>
#include <mutex>

#include "base/clock.h"
#include "base/descriptor.h"
#include "base/mutex.h"
#include "kernels/gpu_backend.h"
#include "matlane/buffer.h"
#include "server/queue/memory_budget.h"

namespace matlane::server {

// The two memories that a lane shares with its client, as docs/lane.md describes them. A call uses
// one for as long as it holds a Buffer of it. They only save time, so they take no room that
// anything else has, and give way when they are unused. Create it as a shared_ptr. Thread-safe.
class LaneMemory final : public MemoryBudget::Cache,
                         public std::enable_shared_from_this<LaneMemory> {
 public:
  // `patience` is how long a client's claim holds. With a GPU, large memories are pinned.
  LaneMemory(kernels::Backend& backend, MemoryBudget& budget, int64_t most_bytes,
             Clock::duration patience)
      : gpu_(kernels::GpuBackend::From(backend)),
        budget_(budget),
        most_bytes_(most_bytes),
        patience_(patience) {}

  int64_t most_bytes() const { return most_bytes_; }

  // Replaces the operand memory, and gives its file. Invalid if there is no room.
  Descriptor NewOperands(int64_t bytes);
  // Empty if there is none.
  Buffer Operands();

  // The result memory, if it is large enough and no call has it. Otherwise empty.
  Buffer IdleResults(int64_t bytes);
  // Replaces it, which takes long. Empty if there is no room, or a call has it.
  Buffer NewResults(int64_t bytes);
  // Keeps it for the client, which is about to read it.
  void ClaimResults();
  // Its file, if the client has not had that yet.
  Descriptor TakeResultFile();

  // Takes back what has been unused for a while.
  void DropUnused();
  bool EvictOne() override;

  // For a lane that has ended: whether its client may still be copying results out.
  bool AwaitsClient();
  // Leaves the results to that client, for a server that is stopping.
  void GiveAway();

 private:
  class File;
  struct Slot {
    std::shared_ptr<File> file;
    Clock::time_point used;
  };

  std::shared_ptr<File> NewFile(int64_t bytes);
  Buffer Use(Slot& slot) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // The slot's file, taken out, if it is free, and either its room is `needed` or it has been free
  // for a while. Freeing it takes long.
  std::shared_ptr<File> TakeIfFree(Slot& slot, bool needed) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  kernels::GpuBackend* const gpu_;
  MemoryBudget& budget_;
  const int64_t most_bytes_;
  const Clock::duration patience_;
  std::once_flag registered_;
  Mutex mutex_;
  Slot operands_ ABSL_GUARDED_BY(mutex_);
  Slot results_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace matlane::server

#endif  // MATLANE_SERVER_CALL_LANE_MEMORY_H_
