// The state that the stand-ins share. All of it is guarded by the lock that a Call holds.

#ifndef MATLANE_TESTS_KERNELS_CUDA_EMULATION_DEVICE_H_
#define MATLANE_TESTS_KERNELS_CUDA_EMULATION_DEVICE_H_

#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "matlane/dtype.h"
#include "tests/kernels/cuda/emulation/emulation.h"

namespace matlane::emulation {

using Operation = std::function<void()>;

}  // namespace matlane::emulation

struct CUstream_st {
  std::deque<matlane::emulation::Operation> pending;
  // Present while it is being captured.
  std::optional<std::vector<matlane::emulation::Operation>> captured;
  int64_t enqueued = 0;
  // How many allocations were made on it, and how many of those the host has waited for.
  int64_t allocations = 0;
  int64_t awaited_allocations = 0;
};

namespace matlane::emulation {

[[noreturn]] void Violation(const char* what);

inline void Require(bool condition, const char* violation) {
  if (!condition) Violation(violation);
}

enum class Memory { kDevice, kPinned };

struct Allocation {
  Memory kind;
  size_t bytes;
  cudaMemPool_t pool;
  // For a pool's memory: its stream, and its place among that stream's allocations, from 1.
  cudaStream_t stream;
  int64_t serial;
  // Pinned memory that is the caller's own.
  bool registered = false;
};

struct Device {
  struct Fault {
    // As BreakCall takes it.
    std::string action;
    int64_t skip;
    bool once = false;
  };

  Device() { PlanFaultsFromEnvironment(); }
  void PlanFaultsFromEnvironment();

  void* Allocate(const Allocation& allocation);
  void Free(void* data, Memory kind);

  // Whether the bytes lie within one live allocation of that kind. Ends the process if the
  // running stream may not use that yet.
  bool Holds(Memory kind, const void* data, size_t bytes) const;

  void Enqueue(cudaStream_t stream, Operation operation);

  // Executes the stream's operations until the first `count` that it was ever given are done.
  void RunUntil(cudaStream_t stream, int64_t count);

  std::mutex mutex;
  Settings settings;
  std::map<std::string, int64_t> calls;
  std::map<std::string, Fault> faults;
  // What each kernel has asked for.
  std::map<const void*, size_t> granted_shared_bytes;
  // For which the kernels were compiled, if the card is no older.
  int newest_architecture = 90;
  cudaError_t planned_poison = cudaSuccess;
  cudaError_t poison = cudaSuccess;
  bool hung = false;
  // The call under way enqueues nothing.
  bool dropping = false;
  std::map<uintptr_t, Allocation> allocations;
  int64_t device_bytes = 0;
  int64_t live_handles = 0;
  // The stream that each thread is capturing.
  std::map<std::thread::id, cudaStream_t> captures;
  // The clock that events read, if the settings give launches their durations.
  double milliseconds = 0;
  // How long what is being enqueued takes by it.
  double duration = 0;
  // The stream whose operation is being executed.
  cudaStream_t running = nullptr;
  int stalls = 0;
  // The threads that have waited for the device since it stalled.
  std::set<std::thread::id> sleepers;
  std::condition_variable changed;
};

Device& TheDevice();

// The device that the calling thread chose, or -1.
int& CurrentDevice();

// One call into a stand-in: takes the lock, counts it, and looks up its planned fault.
struct Call {
  explicit Call(const std::string& name);

  // What the call must return without doing anything; 0 if it may go on.
  cudaError_t RuntimeError() const {
    return device.poison != cudaSuccess ? device.poison : static_cast<cudaError_t>(fault);
  }

  template <typename Status>
  Status LibraryError(Status if_poisoned) const {
    return device.poison != cudaSuccess ? if_poisoned : static_cast<Status>(fault);
  }

  // For a call that waits for the whole card.
  void BlockIfHung() {
    device.changed.wait(lock, [this] { return !device.hung; });
  }

  template <typename Handle>
  Handle* New(Handle handle) const {
    ++device.live_handles;
    return new Handle(std::move(handle));
  }

  template <typename Handle>
  void Delete(const Handle* handle) const {
    --device.live_handles;
    delete handle;
  }

  Device& device = TheDevice();
  std::unique_lock<std::mutex> lock{device.mutex};
  int fault = 0;
};

DType DTypeOf(cudaDataType type);

// Ends the process unless `count` elements at `data` are aligned and on the device.
void RequireDeviceArray(const void* data, DType dtype, int64_t count);

}  // namespace matlane::emulation

#endif  // MATLANE_TESTS_KERNELS_CUDA_EMULATION_DEVICE_H_
