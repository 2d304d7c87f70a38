#include "kernels/cuda/runtime/memory_pool.h"

#include <algorithm>
#include <chrono>
#include <limits>

#include "absl/cleanup/cleanup.h"
#include "kernels/backend.h"
#include "kernels/cuda/runtime/errors.h"
#include "tensor/sizes.h"

namespace matlane::kernels::cuda {
namespace {

// Blocks that outlive their neighbours leave gaps, so the driver may map a fifth more than the
// limit.
constexpr int64_t kLimitPerSlack = 5;
constexpr int64_t kLeastSlack = int64_t{256} << 20;
// The driver grows a pool by this much.
constexpr int64_t kGrowthStep = int64_t{32} << 20;
// Parked blocks may take this part of the limit, and no more than so many bytes.
constexpr int64_t kLimitPerParked = 8;
constexpr int64_t kMostParkedBytes = int64_t{512} << 20;
// Outlasts all but batches of many gigabytes, and holds up a caller's thread no longer.
constexpr std::chrono::seconds kPatience(1);
// How soon a caller that waits for memory learns that the device has failed.
constexpr std::chrono::milliseconds kHealthInterval(100);

}  // namespace

absl::StatusOr<std::unique_ptr<MemoryPool>> MemoryPool::Create(int device, int64_t limit,
                                                               Health& health) {
  std::unique_ptr<MemoryPool> pool(new MemoryPool(limit, health));
  cudaMemPoolProps properties = {};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location.type = cudaMemLocationTypeDevice;
  properties.location.id = device;
  const int64_t slack = std::max(limit / kLimitPerSlack, kLeastSlack);
  properties.maxSize = CeilDiv(limit + slack, kGrowthStep) * kGrowthStep;
  RETURN_IF_CUDA_ERROR(cudaMemPoolCreate, pool->pool_.out(), &properties);
  // By default a pool unmaps its free memory at every synchronisation.
  uint64_t keep = std::numeric_limits<uint64_t>::max();
  RETURN_IF_CUDA_ERROR(cudaMemPoolSetAttribute, pool->pool_.get(), cudaMemPoolAttrReleaseThreshold,
                       &keep);
  RETURN_IF_CUDA_ERROR(cudaStreamCreateWithFlags, pool->parking_stream_.out(),
                       cudaStreamNonBlocking);
  return pool;
}

absl::StatusOr<MemoryPool::Block> MemoryPool::Allocate(int64_t bytes, cudaStream_t stream,
                                                       Holdings held) {
  if (bytes == 0) return Block();
  if (bytes > limit_ - held.resident) {
    return Exhausted(
        "the call needs ", FormatBytes(bytes), " of device memory",
        held.resident > 0 ? " beside its resident operands' " + FormatBytes(held.resident) : "",
        ", but the limit is ", FormatBytes(limit_), " (--device-memory-limit)");
  }
  if (held.paused > 0) {
    // Whoever has the turn may be waiting for the paused batches.
    RETURN_IF_ERROR(Reserve(bytes, held.paused));
  } else {
    const MutexLock turn(turn_);
    RETURN_IF_ERROR(Reserve(bytes, 0));
  }
  return Take(bytes, stream);
}

absl::Status MemoryPool::Reserve(int64_t bytes, int64_t paused_bytes) {
  const auto start = std::chrono::steady_clock::now();
  MutexLock lock(mutex_);
  ++waiting_;
  const absl::Cleanup done_waiting = [this] {
    mutex_.AssumeHeld();
    --waiting_;
  };
  while (in_use_ + arriving_ + bytes > limit_) {
    RETURN_IF_ERROR(health_.Get());
    const auto refusal = [&](const char* holders, int64_t held) {
      return Temporary(Exhausted("the call needs ", FormatBytes(bytes), " of device memory, but ",
                                 holders, " hold ", FormatBytes(held), " of the limit of ",
                                 FormatBytes(limit_), " (--device-memory-limit)"));
    };
    if (resident_ + bytes > limit_) return refusal("resident tensors", resident_);
    if (paused_bytes > 0 && (resident_ + paused_bytes + bytes > limit_ || IsPatienceSpent(start))) {
      return refusal("long calls and resident tensors", in_use_);
    }
    changed_.wait_for(lock, kHealthInterval);
  }
  in_use_ += bytes;
  return absl::OkStatus();
}

absl::Status MemoryPool::ReserveResident(int64_t bytes) {
  const auto share = static_cast<int64_t>(static_cast<double>(limit_) * kResidentShare);
  MutexLock lock(mutex_);
  if (bytes > share - resident_ - arriving_) {
    const absl::Status refusal =
        Exhausted("cannot keep ", FormatBytes(bytes), " on the device: resident tensors hold ",
                  FormatBytes(resident_ + arriving_), ", and may take ", FormatBytes(share),
                  " of the limit of ", FormatBytes(limit_), " (--device-memory-limit)");
    return bytes <= share ? Temporary(refusal) : refusal;
  }
  arriving_ += bytes;
  const auto start = std::chrono::steady_clock::now();
  while (in_use_ + bytes > limit_ && !IsPatienceSpent(start)) {
    changed_.wait_for(lock, kHealthInterval);
  }
  arriving_ -= bytes;
  changed_.notify_all();
  if (in_use_ + bytes > limit_) {
    return Temporary(Exhausted(
        "cannot keep ", FormatBytes(bytes), " on the device just now: running calls hold ",
        FormatBytes(in_use_ - resident_), " and resident tensors ", FormatBytes(resident_),
        " of the limit of ", FormatBytes(limit_), " (--device-memory-limit)"));
  }
  in_use_ += bytes;
  resident_ += bytes;
  return absl::OkStatus();
}

MemoryPool::OptionalUse::OptionalUse(MemoryPool& pool) : pool_(pool) {
  const MutexLock lock(pool_.mutex_);
  ++pool_.optional_uses_;
}

MemoryPool::OptionalUse::~OptionalUse() {
  const MutexLock lock(pool_.mutex_);
  --pool_.optional_uses_;
}

bool MemoryPool::IsPatienceSpent(std::chrono::steady_clock::time_point start) const {
  return std::chrono::steady_clock::now() - start >= kPatience &&
         (optional_uses_ == 0 || !health_.Get().ok());
}

bool MemoryPool::IsFree(int64_t bytes) const {
  return waiting_ == 0 && bytes <= limit_ - in_use_ - arriving_;
}

absl::StatusOr<MemoryPool::Block> MemoryPool::AllocateIfFree(int64_t bytes, cudaStream_t stream) {
  MutexLock lock(mutex_);
  if (!IsFree(bytes)) return Temporary(Exhausted("no device memory is free"));
  in_use_ += bytes;
  lock.unlock();
  return Take(bytes, stream);
}

absl::StatusOr<MemoryPool::Block> MemoryPool::AllocateExtra(int64_t bytes, cudaStream_t stream) {
  Count(bytes);
  return Take(bytes, stream);
}

std::optional<MemoryPool::Ticket> MemoryPool::Park(std::vector<Block> blocks) {
  const int64_t bytes = BytesOf(blocks);
  const int64_t most_bytes = std::min(limit_ / kLimitPerParked, kMostParkedBytes);
  if (bytes > most_bytes) return std::nullopt;
  for (Block& block : blocks) {
    block.get_deleter().stream = parking_stream_.get();
    block.get_deleter().parked = true;
  }
  MutexLock lock(mutex_);
  const Ticket ticket = next_ticket_++;
  parked_[ticket] = std::move(blocks);
  parked_bytes_ += bytes;
  in_use_ -= bytes;
  changed_.notify_all();
  lock.unlock();
  TrimParked(most_bytes);
  return ticket;
}

std::optional<std::vector<MemoryPool::Block>> MemoryPool::Unpark(Ticket ticket,
                                                                 cudaStream_t stream) {
  decltype(parked_)::node_type found;
  const MutexLock lock(mutex_);
  found = parked_.extract(ticket);
  if (found.empty()) return std::nullopt;
  const int64_t bytes = BytesOf(found.mapped());
  parked_bytes_ -= bytes;
  if (!IsFree(bytes)) return std::nullopt;
  in_use_ += bytes;
  for (Block& block : found.mapped()) {
    block.get_deleter().stream = stream;
    block.get_deleter().parked = false;
  }
  return std::move(found.mapped());
}

void MemoryPool::Discard(Ticket ticket) {
  decltype(parked_)::node_type found;
  const MutexLock lock(mutex_);
  found = parked_.extract(ticket);
  if (!found.empty()) parked_bytes_ -= BytesOf(found.mapped());
}

bool MemoryPool::TrimParked(int64_t most_bytes) {
  std::vector<std::vector<Block>> freed;
  const MutexLock lock(mutex_);
  while (!parked_.empty() && parked_bytes_ > std::min(most_bytes, limit_ - in_use_)) {
    parked_bytes_ -= BytesOf(freed.emplace_back(std::move(parked_.begin()->second)));
    parked_.erase(parked_.begin());
  }
  return !freed.empty();
}

int64_t MemoryPool::BytesOf(std::span<const Block> blocks) {
  int64_t bytes = 0;
  for (const Block& block : blocks) bytes += block.get_deleter().bytes;
  return bytes;
}

int64_t MemoryPool::in_use() const {
  const MutexLock lock(mutex_);
  return in_use_;
}

absl::StatusOr<MemoryPool::Block> MemoryPool::Take(int64_t bytes, cudaStream_t stream,
                                                   bool resident) {
  const Health::Deadline deadline(health_);
  void* data = nullptr;
  TrimParked(limit_);
  cudaError_t error = cudaMallocFromPoolAsync(&data, bytes, pool_.get(), stream);
  if (error == cudaErrorMemoryAllocation && TrimParked(0)) {
    // Or the next library call would report it.
    cudaGetLastError();
    error = cudaMallocFromPoolAsync(&data, bytes, pool_.get(), stream);
  }
  if (error == cudaSuccess) {
    return Block(static_cast<std::byte*>(data), {this, stream, bytes, resident});
  }
  Count(-bytes, resident);
  const absl::Status failure =
      WithContext(absl::StrCat("cannot allocate ", FormatBytes(bytes), " of device memory"),
                  Check(error, "cudaMallocFromPoolAsync"));
  // The card has less than the limit promised. That may pass only if running calls hold some of it.
  const MutexLock lock(mutex_);
  return absl::IsResourceExhausted(failure) && in_use_ > resident_ ? Temporary(failure) : failure;
}

void MemoryPool::Count(int64_t bytes, bool resident) {
  const MutexLock lock(mutex_);
  in_use_ += bytes;
  if (resident) resident_ += bytes;
  changed_.notify_all();
}

void MemoryPool::Release::operator()(std::byte* data) const {
  // This fails only on a poisoned device, which the stream's next call reports.
  if (!pool->health_.hung()) {
    const Health::Deadline deadline(pool->health_);
    cudaFreeAsync(data, stream);
  }
  if (!parked) pool->Count(-bytes, resident);
}

}  // namespace matlane::kernels::cuda
