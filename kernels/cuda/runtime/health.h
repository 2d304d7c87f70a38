#ifndef MATLANE_KERNELS_CUDA_RUNTIME_HEALTH_H_
#define MATLANE_KERNELS_CUDA_RUNTIME_HEALTH_H_

#include <cuda_runtime_api.h>

#include <chrono>
#include <list>

#include "absl/status/status.h"
#include "base/mutex.h"
#include "kernels/cuda/options.h"

namespace matlane::kernels::cuda {

// For copying or pinning host pages that are touched for the first time, on a busy machine.
inline constexpr double kLeastBytesPerSecond = 1e8;

// Whether the card still works: its first poisoning fault, or a deadline that it missed. All
// streams share one. Thread-safe.
class Health {
  struct Watched {
    double start;
    double seconds_needed;
    // The most that all work in flight has needed at once since `start`.
    double seconds_allowed = 0;
  };

 public:
  // The card has hung if one of these outlives its work's `seconds_needed` by the hang timeout.
  // Streams share the card, so it is also allowed the time that the others' work needs.
  class Deadline {
   public:
    explicit Deadline(Health& health, double seconds_needed = 0);
    Deadline(const Deadline&) = delete;
    Deadline& operator=(const Deadline&) = delete;
    ~Deadline();

   private:
    Health& health_;
    std::list<Watched>::iterator watched_;
  };

  explicit Health(std::chrono::nanoseconds hang_timeout = CudaOptions().hang_timeout)
      : hang_seconds_(std::chrono::duration<double>(hang_timeout).count()) {}

  // Checks every deadline, also that of a thread which is stuck in the driver.
  absl::Status Get();

  // Once it is true, the card may use its memory for ever, and any call may block.
  bool hung();

  void Fail(const absl::Status& cause);

  // Sleeps until the card has reached `event`, or has hung. It polls, since CUDA has no timed wait.
  absl::Status Await(cudaEvent_t event);

 private:
  void Tick() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const double hang_seconds_;
  Mutex mutex_;
  absl::Status status_ ABSL_GUARDED_BY(mutex_);
  bool hung_ ABSL_GUARDED_BY(mutex_) = false;
  std::list<Watched> watched_ ABSL_GUARDED_BY(mutex_);
  // Seconds, less those for which the process was suspended.
  double now_ ABSL_GUARDED_BY(mutex_) = 0;
  std::chrono::steady_clock::time_point last_tick_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_RUNTIME_HEALTH_H_
