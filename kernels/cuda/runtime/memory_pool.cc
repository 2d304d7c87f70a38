#include "kernels/cuda/runtime/memory_pool.h"

#include <chrono>
#include <limits>

#include "kernels/backend.h"
#include "kernels/cuda/runtime/errors.h"
#include "tensor/sizes.h"

namespace matlane::kernels::cuda {
namespace {

// The driver grows a pool in large steps, so the cap leaves each stream one step of slack.
constexpr int64_t kGrowthStep = int64_t{32} << 20;
// Outlasts all but batches of many gigabytes, and holds up a caller's thread no longer.
constexpr std::chrono::seconds kResidentPatience(1);

}  // namespace

absl::StatusOr<std::unique_ptr<MemoryPool>> MemoryPool::Create(int device, int64_t limit,
                                                               int streams) {
  std::unique_ptr<MemoryPool> pool(new MemoryPool(limit));
  cudaMemPoolProps properties = {};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location.type = cudaMemLocationTypeDevice;
  properties.location.id = device;
  properties.maxSize = (CeilDiv(limit, kGrowthStep) + streams) * kGrowthStep;
  RETURN_IF_CUDA_ERROR(cudaMemPoolCreate, pool->pool_.out(), &properties);
  // By default a pool unmaps its free memory at every synchronisation.
  uint64_t keep = std::numeric_limits<uint64_t>::max();
  RETURN_IF_CUDA_ERROR(cudaMemPoolSetAttribute, pool->pool_.get(), cudaMemPoolAttrReleaseThreshold,
                       &keep);
  return pool;
}

absl::StatusOr<MemoryPool::Block> MemoryPool::Allocate(int64_t bytes, cudaStream_t stream) {
  if (bytes == 0) return Block();
  if (bytes > limit_) {
    return Exhausted("the call needs ", FormatBytes(bytes), " of device memory, but the limit is ",
                     FormatBytes(limit_), " (--device-memory-limit)");
  }
  {
    const std::lock_guard turn(turn_);
    std::unique_lock lock(mutex_);
    while (in_use_ + arriving_ + bytes > limit_) {
      if (resident_ + bytes > limit_) {
        return Exhausted("the call needs ", FormatBytes(bytes),
                         " of device memory, but resident tensors hold ", FormatBytes(resident_),
                         " of the limit of ", FormatBytes(limit_), " (--device-memory-limit)");
      }
      changed_.wait(lock);
    }
    in_use_ += bytes;
  }
  return Take(bytes, stream);
}

absl::Status MemoryPool::ReserveResident(int64_t bytes) {
  const auto share = static_cast<int64_t>(static_cast<double>(limit_) * kResidentShare);
  std::unique_lock lock(mutex_);
  if (bytes > share - resident_ - arriving_) {
    return Exhausted("cannot keep ", FormatBytes(bytes), " on the device: resident tensors hold ",
                     FormatBytes(resident_ + arriving_), ", and may take ", FormatBytes(share),
                     " of the limit of ", FormatBytes(limit_), " (--device-memory-limit)");
  }
  arriving_ += bytes;
  const bool fits =
      changed_.wait_for(lock, kResidentPatience, [&] { return in_use_ + bytes <= limit_; });
  arriving_ -= bytes;
  changed_.notify_all();
  if (!fits) {
    return Exhausted(
        "cannot keep ", FormatBytes(bytes), " on the device just now: running calls hold ",
        FormatBytes(in_use_ - resident_), " and resident tensors ", FormatBytes(resident_),
        " of the limit of ", FormatBytes(limit_), " (--device-memory-limit)");
  }
  in_use_ += bytes;
  resident_ += bytes;
  return absl::OkStatus();
}

absl::StatusOr<MemoryPool::Block> MemoryPool::AllocateExtra(int64_t bytes, cudaStream_t stream) {
  Count(bytes);
  return Take(bytes, stream);
}

int64_t MemoryPool::in_use() const {
  const std::lock_guard lock(mutex_);
  return in_use_;
}

absl::StatusOr<MemoryPool::Block> MemoryPool::Take(int64_t bytes, cudaStream_t stream,
                                                   bool resident) {
  void* data = nullptr;
  const cudaError_t error = cudaMallocFromPoolAsync(&data, bytes, pool_.get(), stream);
  if (error == cudaSuccess) {
    return Block(static_cast<std::byte*>(data), {this, stream, bytes, resident});
  }
  Count(-bytes, resident);
  return WithContext(absl::StrCat("cannot allocate ", FormatBytes(bytes), " of device memory"),
                     Check(error, "cudaMallocFromPoolAsync"));
}

void MemoryPool::Count(int64_t bytes, bool resident) {
  const std::lock_guard lock(mutex_);
  in_use_ += bytes;
  if (resident) resident_ += bytes;
  changed_.notify_all();
}

void MemoryPool::Release::operator()(std::byte* data) const {
  // This fails only on a poisoned device, which the stream's next call reports.
  cudaFreeAsync(data, stream);
  pool->Count(-bytes, resident);
}

}  // namespace matlane::kernels::cuda
