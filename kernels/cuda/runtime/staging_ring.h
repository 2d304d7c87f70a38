#ifndef MATLANE_KERNELS_CUDA_RUNTIME_STAGING_RING_H_
#define MATLANE_KERNELS_CUDA_RUNTIME_STAGING_RING_H_

#include <cuda_runtime_api.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "absl/status/status.h"
#include "kernels/cuda/runtime/health.h"
#include "kernels/cuda/runtime/owned.h"
#include "kernels/cuda/runtime/pinned_memory.h"

namespace matlane::kernels::cuda {

// Host memory, and where its copy lies in a block of device memory.
struct Extent {
  std::byte* host;
  int64_t offset;
  int64_t size;
};

// Moves scattered host memory to and from one stretch of the device, through pinned buffers. What
// fits a buffer is one copy. More is cut into chunks, and one is packed while another is under way.
// A large extent that is pinned already is a copy of its own, straight to or from where it lies.
//
// Extents are not empty, rise by offset and do not overlap. The gaps between them are copied too,
// with undefined contents, but never reach the extents' host memory.
class StagingRing {
 public:
  // `health` bounds every wait. It and `pinned`, which may be null, must outlive the ring.
  StagingRing(Health& health, const PinnedMemory* pinned) : health_(health), pinned_(pinned) {}

  // Waits for the stream, whose copies may still use the buffers.
  ~StagingRing();

  absl::Status Init(cudaStream_t stream, int64_t buffer_bytes);

  // Returns once the host memory has been read, which may be before the device has it. Pinned
  // memory is the exception: it must stay as it is until the stream has been waited for.
  absl::Status Upload(std::span<const Extent> extents, std::byte* block);

  // Returns once the host memory has been written, and so after all earlier work on the stream.
  absl::Status Download(std::span<const Extent> extents, const std::byte* block);

  // Sleeps until the stream has finished all its work.
  absl::Status Drain();

  // After an error on the stream, leaves that idle and returns the error; or else marks the device
  // as failed and returns why, as UNAVAILABLE.
  absl::Status Examine(const absl::Status& error);

 private:
  struct Slot {
    Owned<void*, cudaFreeHost> buffer;
    // Follows the last copy that used the buffer.
    OwnedEvent copied;
  };

  bool TravelsInPlace(const Extent& extent) const;
  // These two take no extent that does.
  absl::Status UploadStaged(std::span<const Extent> extents, std::byte* block);
  absl::Status DownloadStaged(std::span<const Extent> extents, const std::byte* block);

  // The slots are taken in turn, across calls, so a small download never waits for its upload's.
  Slot& SlotFor(int64_t turn) { return slots_[turn % slots_.size()]; }

  Health& health_;
  const PinnedMemory* const pinned_;
  cudaStream_t stream_ = nullptr;
  int64_t buffer_bytes_ = 0;
  std::array<Slot, 2> slots_;
  int64_t turn_ = 0;
};

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_RUNTIME_STAGING_RING_H_
