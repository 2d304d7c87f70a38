#ifndef MATLANE_KERNELS_CUDA_RUNTIME_MEMORY_POOL_H_
#define MATLANE_KERNELS_CUDA_RUNTIME_MEMORY_POOL_H_

#include <cuda_runtime_api.h>

#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>

#include "absl/status/statusor.h"
#include "kernels/cuda/runtime/owned.h"

namespace matlane::kernels::cuda {

// The device memory that all streams share: a stream-ordered pool that keeps what it has mapped,
// under a limit. Thread-safe. Its memory is not cleared.
class MemoryPool {
 public:
  struct Release {
    void operator()(std::byte* data) const;

    MemoryPool* pool;
    cudaStream_t stream;
    int64_t bytes;
  };
  // Aligned to 256. It may be used only on its stream, and dropped while work there still needs it.
  using Block = std::unique_ptr<std::byte, Release>;

  static absl::StatusOr<std::unique_ptr<MemoryPool>> Create(int device, int64_t limit, int streams);

  // Waits its turn until other streams leave room, so that only a request above the limit is
  // refused. The caller must hold no block, or two streams could wait for each other.
  absl::StatusOr<Block> Allocate(int64_t bytes, cudaStream_t stream);

  // For a caller that holds a block. Never waits, and may reach into the pool's slack.
  absl::StatusOr<Block> AllocateExtra(int64_t bytes, cudaStream_t stream);

  int64_t in_use() const;

 private:
  explicit MemoryPool(int64_t limit) : limit_(limit) {}

  // `bytes` are already counted as in use.
  absl::StatusOr<Block> Take(int64_t bytes, cudaStream_t stream);
  void Count(int64_t bytes);

  const int64_t limit_;
  Owned<cudaMemPool_t, cudaMemPoolDestroy> pool_;
  // Held while waiting, so that small requests cannot starve a large one.
  std::mutex turn_;
  mutable std::mutex mutex_;
  std::condition_variable released_;
  int64_t in_use_ = 0;  // Guarded by mutex_.
};

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_RUNTIME_MEMORY_POOL_H_
