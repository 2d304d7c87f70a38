#ifndef MATLANE_KERNELS_CUDA_RUNTIME_PINNED_MEMORY_H_
#define MATLANE_KERNELS_CUDA_RUNTIME_PINNED_MEMORY_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <shared_mutex>
#include <span>

#include "base/mutex.h"
#include "kernels/cuda/runtime/health.h"

namespace matlane::kernels::cuda {

// The host memory, beside the staging buffers, that the card reads and writes where it lies.
// Thread-safe.
class PinnedMemory {
 public:
  // `health` must outlive it, as it must its pins.
  PinnedMemory(int device, int64_t limit, Health& health)
      : device_(device), limit_(limit), health_(health) {}

  // As GpuBackend::Pin.
  std::shared_ptr<void> Pin(std::span<std::byte> pages);

  // Whether one pin covers all these bytes.
  bool Covers(const std::byte* data, int64_t size) const;

  // Pinning and unpinning may wait for the whole device, which would break a capture. Neither
  // happens while the result owns its lock, which it does not if one of them, or another capture,
  // is under way.
  std::unique_lock<std::shared_mutex> TryToHoldStill() { return {changing_, std::try_to_lock}; }

 private:
  void Unpin(std::byte* data);

  const int device_;
  const int64_t limit_;
  Health& health_;
  std::shared_mutex changing_;
  mutable Mutex mutex_;
  // Sizes, by address.
  std::map<const std::byte*, int64_t> pins_ ABSL_GUARDED_BY(mutex_);
  // With those that are being pinned or unpinned.
  int64_t bytes_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_RUNTIME_PINNED_MEMORY_H_
