#include "kernels/cuda/runtime/resident_memory.h"

#include <algorithm>

#include "kernels/cuda/runtime/errors.h"
#include "tensor/sizes.h"

namespace matlane::kernels::cuda {
namespace {

// Staging buffers that a transfer fills in one turn. Packing overlaps the copies of all but one.
constexpr int64_t kChunksPerTurn = 8;

}  // namespace

class ResidentMemory::Allocation final : public DeviceMemory {
 public:
  Allocation(ResidentMemory& memory, MemoryPool::Block block)
      : memory_(memory), block_(std::move(block)) {}
  // The block is freed on the current device.
  ~Allocation() override {
    if (!memory_.health_.hung()) cudaSetDevice(memory_.options_.device);
  }

  std::byte* address() const override { return block_.get(); }

  absl::Status Upload(std::span<const std::byte> host) override {
    RETURN_IF_ERROR(CheckSize(host));
    return memory_.Transfer({const_cast<std::byte*>(host.data()), host.size()},
                            [&](StagingRing& ring, const Extent& piece) {
                              RETURN_IF_ERROR(ring.Upload({&piece, 1}, address()));
                              return ring.Drain();
                            });
  }

  absl::Status Download(std::span<std::byte> host) const override {
    RETURN_IF_ERROR(CheckSize(host));
    return memory_.Transfer(host, [&](StagingRing& ring, const Extent& piece) {
      return ring.Download({&piece, 1}, address());
    });
  }

 private:
  absl::Status CheckSize(std::span<const std::byte> host) const {
    const int64_t bytes = block_.get_deleter().bytes;
    if (std::ssize(host) <= bytes) return absl::OkStatus();
    return absl::InternalError(
        absl::StrCat("a transfer of ", host.size(), " bytes for an allocation of ", bytes));
  }

  ResidentMemory& memory_;
  const MemoryPool::Block block_;
};

absl::StatusOr<std::unique_ptr<ResidentMemory>> ResidentMemory::Create(const CudaOptions& options,
                                                                       MemoryPool& pool,
                                                                       const PinnedMemory& pinned) {
  std::unique_ptr<ResidentMemory> memory(new ResidentMemory(options, pool, pinned));
  RETURN_IF_ERROR(memory->Init());
  return memory;
}

absl::Status ResidentMemory::Init() {
  const MutexLock allocation(allocation_mutex_);
  const MutexLock transfer(transfer_mutex_);
  RETURN_IF_CUDA_ERROR(cudaStreamCreateWithFlags, allocation_stream_.out(), cudaStreamNonBlocking);
  RETURN_IF_CUDA_ERROR(cudaEventCreateWithFlags, allocated_.out(), cudaEventDisableTiming);
  RETURN_IF_CUDA_ERROR(cudaStreamCreateWithFlags, transfer_stream_.out(), cudaStreamNonBlocking);
  return staging_.Init(transfer_stream_.get(), options_.staging_bytes);
}

absl::StatusOr<std::unique_ptr<DeviceMemory>> ResidentMemory::New(int64_t bytes) {
  RETURN_IF_ERROR(health_.Get());
  absl::StatusOr<MemoryPool::Block> block = Allocate(bytes);
  if (block.ok()) return std::make_unique<Allocation>(*this, *std::move(block));
  if (absl::IsUnavailable(block.status())) health_.Fail(block.status());
  return block.status();
}

absl::StatusOr<MemoryPool::Block> ResidentMemory::Allocate(int64_t bytes) {
  RETURN_IF_CUDA_ERROR(cudaSetDevice, options_.device);
  RETURN_IF_ERROR(pool_.ReserveResident(bytes));
  ASSIGN_OR_RETURN(MemoryPool::Block block, pool_.TakeResident(bytes, allocation_stream_.get()));
  // Until its stream has reached the allocation, no other may touch the memory.
  const Health::Deadline deadline(health_);
  const MutexLock lock(allocation_mutex_);
  RETURN_IF_CUDA_ERROR(cudaEventRecord, allocated_.get(), allocation_stream_.get());
  RETURN_IF_ERROR(health_.Await(allocated_.get()));
  return block;
}

absl::Status ResidentMemory::Transfer(
    std::span<std::byte> host, absl::FunctionRef<absl::Status(StagingRing&, const Extent&)> move) {
  const int64_t piece_bytes = SatMul(options_.staging_bytes, kChunksPerTurn);
  for (int64_t offset = 0; offset < std::ssize(host); offset += piece_bytes) {
    MutexLock next(next_transfer_);
    const MutexLock lock(transfer_mutex_);
    next.unlock();
    RETURN_IF_ERROR(health_.Get());
    const Health::Deadline deadline(health_);
    absl::Status status = Check(cudaSetDevice(options_.device), "cudaSetDevice");
    if (status.ok()) {
      status =
          move(staging_, {&host[offset], offset, std::min(piece_bytes, std::ssize(host) - offset)});
    }
    if (!status.ok()) return staging_.Examine(status);
  }
  return absl::OkStatus();
}

}  // namespace matlane::kernels::cuda
