#ifndef MATLANE_KERNELS_CUDA_RUNTIME_RESIDENT_MEMORY_H_
#define MATLANE_KERNELS_CUDA_RUNTIME_RESIDENT_MEMORY_H_

#include <cuda_runtime_api.h>

#include <memory>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "base/mutex.h"
#include "kernels/cuda/options.h"
#include "kernels/cuda/runtime/health.h"
#include "kernels/cuda/runtime/memory_pool.h"
#include "kernels/cuda/runtime/staging_ring.h"
#include "tensor/storage.h"

namespace matlane::kernels::cuda {

// Allocates the device memory of resident buffers, and moves their bytes. Any thread may call it,
// and is left with this device current.
//
// No stream needs an event from another: an allocation, a transfer and a batch are each complete
// when their call returns.
class ResidentMemory {
 public:
  // `pool` and `pinned` must outlive it, as it must its allocations.
  static absl::StatusOr<std::unique_ptr<ResidentMemory>> Create(const CudaOptions& options,
                                                                MemoryPool& pool,
                                                                const PinnedMemory& pinned);

  absl::StatusOr<std::unique_ptr<DeviceMemory>> New(int64_t bytes);

 private:
  class Allocation;

  ResidentMemory(const CudaOptions& options, MemoryPool& pool, const PinnedMemory& pinned)
      : options_(options), pool_(pool), health_(pool.health()), staging_(health_, &pinned) {}
  absl::Status Init();
  absl::StatusOr<MemoryPool::Block> Allocate(int64_t bytes);

  // Hands `move` one piece of `host` after another, between which other transfers have their turn.
  // It must leave the ring idle if it succeeds.
  absl::Status Transfer(std::span<std::byte> host,
                        absl::FunctionRef<absl::Status(StagingRing&, const Extent&)> move);

  const CudaOptions options_;
  MemoryPool& pool_;
  Health& health_;

  // Carries only allocations and frees, so waiting for it never means waiting for a copy.
  Owned<cudaStream_t, cudaStreamDestroy> allocation_stream_;
  Mutex allocation_mutex_;
  OwnedEvent allocated_ ABSL_GUARDED_BY(allocation_mutex_);

  Owned<cudaStream_t, cudaStreamDestroy> transfer_stream_;
  // Held while waiting for transfer_mutex_, so that its holder cannot take it again first.
  Mutex next_transfer_;
  Mutex transfer_mutex_;
  StagingRing staging_ ABSL_GUARDED_BY(transfer_mutex_);
};

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_RUNTIME_RESIDENT_MEMORY_H_
