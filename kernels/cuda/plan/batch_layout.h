#ifndef MATLANE_KERNELS_CUDA_PLAN_BATCH_LAYOUT_H_
#define MATLANE_KERNELS_CUDA_PLAN_BATCH_LAYOUT_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "kernels/cuda/runtime/staging_ring.h"
#include "kernels/work.h"
#include "tensor/sizes.h"

namespace matlane::kernels::cuda {

// Every buffer starts at a multiple of this wherever it lies on the host, so the choice of kernel,
// and with it a result's bits, does not depend on the host's allocator.
inline constexpr int64_t kBufferAlignment = 256;

inline int64_t PaddedSize(int64_t bytes) {
  return CeilDiv(bytes, kBufferAlignment) * kBufferAlignment;
}

// Where a batch's values lie in its block of device memory:
//
//   | outputs | scratch | inputs |
//    download            upload
//
// A buffer whose Storage is on the device lies outside the block, and never travels. Inputs that
// works share are stored once, and first, so that the rest lie at regular strides.
class BatchLayout {
 public:
  struct Location {
    // Outside the block; or null, if the buffer lies at `offset` in it.
    std::byte* resident;
    int64_t offset;
    int64_t size;
  };

  // The batch must outlive it.
  explicit BatchLayout(std::span<Work* const> batch);

  std::span<Work* const> batch() const { return batch_; }
  int64_t size() const { return size_; }
  const std::vector<Extent>& uploads() const { return uploads_; }
  const std::vector<Extent>& downloads() const { return downloads_; }

  // Each work's inputs, scratch and outputs in turn.
  const std::vector<Location>& locations() const { return locations_; }

  // Quickest if works are asked for in the batch's order.
  const Location& Find(const Work& work, ValueId value) const {
    while (batch_[recent_] != &work) recent_ = recent_ + 1 < batch_.size() ? recent_ + 1 : 0;
    size_t index = firsts_[recent_] + value.index;
    if (value.role != ValueId::Role::kInput) index += work.inputs.size();
    if (value.role == ValueId::Role::kOutput) index += work.scratch.size();
    return locations_[index];
  }

 private:
  // Reserves room at the end, and returns its offset.
  int64_t Append(int64_t bytes);

  std::span<Work* const> batch_;
  std::vector<Location> locations_;
  // Where each work's locations start.
  std::vector<size_t> firsts_;
  mutable size_t recent_ = 0;
  std::vector<Extent> uploads_;
  std::vector<Extent> downloads_;
  int64_t size_ = 0;
};

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_PLAN_BATCH_LAYOUT_H_
