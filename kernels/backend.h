// The interface between the server and a device.

#ifndef MATLANE_KERNELS_BACKEND_H_
#define MATLANE_KERNELS_BACKEND_H_

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "kernels/work.h"
#include "tensor/storage.h"

namespace matlane::kernels {

// The part of a memory limit that resident tensors may take. The rest is left for calls.
inline constexpr double kResidentShare = 0.75;

struct DeviceInfo {
  // "reference", "cpu" or "cuda".
  std::string backend;
  // For people: "2 threads, AVX2", or a card's name.
  std::string description;
  int streams = 1;
  // How many of the host's cores a batch keeps busy.
  int host_cores = 0;
  // The most that one Work may need in the device's own memory; 0 if it has none.
  int64_t memory_limit = 0;
  // Rough rates, which turn a call's cost into a time for sizing batches.
  double flops_per_second = 1e9;
  double bytes_per_second = 1e9;
  // A tiny batch never waits, so any thread can afford to run one.
  bool never_waits = false;

  bool has_own_memory() const { return memory_limit > 0; }
};

// One way in which a device computes, in one dtype: a kernel, or a kind of library call.
struct RouteStats {
  // As "cublas_grouped/float16".
  std::string name;
  int64_t launches = 0;
  // Launches that the library or the driver declined, and the reason for the last.
  int64_t refusals = 0;
  std::string last_refusal;
  // False once a refusal has sent its work to other routes for good.
  bool enabled = true;
};

// Runs one batch at a time, for one thread at a time.
class Stream {
 public:
  virtual ~Stream() = default;

  // Runs any mix of work, sets each one's status, and returns when the outputs are in their
  // buffers. Steps of one stage (kernels/stages.h) share launches. One work's failure for lack of
  // memory, or its cancellation, leaves the others alone.
  //
  // A long batch calls `pause` every few ms of the device's time, on the calling thread; a GPU only
  // between steps. While it is paused, other threads may Run other batches on this stream, and
  // those may pause in turn. Only one of them is ever not paused, and they resume in any order.
  virtual void Run(std::span<Work* const> batch, absl::FunctionRef<void()> pause) = 0;

  // Runs small work on the routes that large work takes, so that they can be checked quickly.
  virtual void RunAsIfLarge(std::span<Work* const> batch) {
    Run(batch, [] {});
  }
};

// Thread-safe. Its streams may run at the same time.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual const DeviceInfo& info() const = 0;

  // `index` is below info().streams.
  virtual Stream& stream(int index) = 0;

  // Device memory for a resident buffer of `bytes` (at least 1), or null if the device computes in
  // host memory. Resident buffers may take kResidentShare of info().memory_limit, and past that the
  // answer is RESOURCE_EXHAUSTED. It must be destroyed before the backend.
  virtual absl::StatusOr<std::unique_ptr<DeviceMemory>> AllocateOnDevice(int64_t /*bytes*/) {
    return nullptr;
  }

  // How many bytes a packed copy of the group's b takes, or 0 if the backend would not gain by one.
  // The copy must serve every group with the same b, n, k and dtypes, whatever its rows.
  virtual int64_t PackedBytes(const GemmGroup& /*group*/) const { return 0; }

  // Fills that many bytes, aligned to 64, for GemmGroup::packed_b. It runs on the calling thread,
  // and calls `pause` every few milliseconds.
  virtual void Pack(const GemmGroup& /*group*/, std::span<std::byte> /*packed*/,
                    absl::FunctionRef<void()> /*pause*/) const {}

  // Bytes of the device's own memory in use.
  virtual int64_t memory_in_use() const { return 0; }

  // A bound on the host memory that running `work` takes, beside the work's own buffers.
  virtual int64_t HostBytesToRun(const Work& /*work*/) const { return 0; }

  // Every route that work may take, always in the same order. None if the backend has no choices.
  virtual std::vector<RouteStats> routes() const { return {}; }

  // An error once the device has failed for good. All work then fails, and the process must exit.
  // Ask at least every second: that is how a thread that is stuck in a driver is noticed.
  virtual absl::Status health() const { return absl::OkStatus(); }
};

// Runs one work by itself on the first stream.
inline absl::Status RunAlone(Backend& backend, Work& work) {
  Work* const batch[] = {&work};
  backend.stream(0).Run(batch, [] {});
  return work.Outcome();
}

}  // namespace matlane::kernels

#endif  // MATLANE_KERNELS_BACKEND_H_
