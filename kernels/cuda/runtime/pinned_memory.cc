#include "kernels/cuda/runtime/pinned_memory.h"

#include <cuda_runtime_api.h>

#include <iterator>

#include "kernels/cuda/runtime/errors.h"

namespace matlane::kernels::cuda {

std::shared_ptr<void> PinnedMemory::Pin(std::span<std::byte> pages) {
  if (!health_.Get().ok()) return nullptr;
  MutexLock lock(mutex_);
  if (std::ssize(pages) > limit_ - bytes_) return nullptr;
  bytes_ += std::ssize(pages);
  lock.unlock();
  const auto pin = [&] {
    const Health::Deadline deadline(health_, std::ssize(pages) / kLeastBytesPerSecond);
    const std::shared_lock changing(changing_);
    RETURN_IF_CUDA_ERROR(cudaSetDevice, device_);
    RETURN_IF_CUDA_ERROR(cudaHostRegister, pages.data(), pages.size(), cudaHostRegisterDefault);
    return absl::OkStatus();
  };
  const absl::Status status = pin();
  if (absl::IsUnavailable(status)) health_.Fail(status);
  lock.lock();
  if (!status.ok()) {
    bytes_ -= std::ssize(pages);
    return nullptr;
  }
  pins_[pages.data()] = std::ssize(pages);
  return {pages.data(), [this](std::byte* data) { Unpin(data); }};
}

void PinnedMemory::Unpin(std::byte* data) {
  MutexLock lock(mutex_);
  const int64_t size = pins_.extract(data).mapped();
  lock.unlock();
  if (!health_.hung()) {
    const Health::Deadline deadline(health_, size / kLeastBytesPerSecond);
    const std::shared_lock changing(changing_);
    // These fail only on a poisoned device, which the next batch reports.
    cudaSetDevice(device_);
    cudaHostUnregister(data);
  }
  lock.lock();
  bytes_ -= size;
}

bool PinnedMemory::Covers(const std::byte* data, int64_t size) const {
  const MutexLock lock(mutex_);
  const auto next = pins_.upper_bound(data);
  if (next == pins_.begin()) return false;
  const auto& [start, bytes] = *std::prev(next);
  return reinterpret_cast<uintptr_t>(data) + size <= reinterpret_cast<uintptr_t>(start) + bytes;
}

}  // namespace matlane::kernels::cuda
