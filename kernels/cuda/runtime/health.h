#ifndef MATLANE_KERNELS_CUDA_RUNTIME_HEALTH_H_
#define MATLANE_KERNELS_CUDA_RUNTIME_HEALTH_H_

#include <mutex>

#include "absl/status/status.h"
#include "kernels/cuda/runtime/staging_ring.h"

namespace matlane::kernels::cuda {

// The first poisoning fault, which all streams share. Thread-safe.
class Health {
 public:
  absl::Status Get() const {
    const std::lock_guard lock(mutex_);
    return status_;
  }

  void Fail(const absl::Status& cause) {
    const std::lock_guard lock(mutex_);
    status_.Update(absl::UnavailableError(cause.message()));
  }

  // After an error on the ring's stream, leaves that idle, or else the device marked as failed.
  void Examine(const absl::Status& error, StagingRing& ring) {
    // A library reports a poisoned context as an error of its own. Waiting on the stream tells.
    const absl::Status fault = absl::IsUnavailable(error) ? error : ring.Drain();
    if (!fault.ok()) Fail(fault);
  }

 private:
  mutable std::mutex mutex_;
  absl::Status status_;  // Guarded by mutex_.
};

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_RUNTIME_HEALTH_H_
