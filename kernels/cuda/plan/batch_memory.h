#ifndef MATLANE_KERNELS_CUDA_PLAN_BATCH_MEMORY_H_
#define MATLANE_KERNELS_CUDA_PLAN_BATCH_MEMORY_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <tuple>
#include <unordered_map>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "kernels/cuda/runtime/staging_ring.h"
#include "kernels/residency.h"
#include "kernels/work.h"

namespace matlane::kernels::cuda {

// Lays out all that a batch needs in one block of device memory:
//
//   | outputs | scratch | inputs | constants | tables | temporaries |
//    download            <------- upload ------------>
//
// Tables hold device addresses, yet the block's size depends on the tables. So a batch is planned
// twice: first against made-up addresses, which gives size(), and again after Place. Both passes
// must ask for the same things.
//
// A resident buffer's twin is its device copy, which lies outside the block and never travels.
//
// A buffer's twin starts at a multiple of kAlignment wherever the buffer lies on the host, so the
// choice of kernel, and with it a result's bits, does not depend on the host's allocator.
class BatchMemory {
 public:
  static constexpr int64_t kAlignment = 256;

  // An array that is computed from index arrays, and a number that sums it up.
  struct Derivation {
    Buffer array;
    int64_t summary = 0;
  };

  // Inputs that works share are stored once, and first, so that the rest lie at regular strides.
  explicit BatchMemory(std::span<Work* const> batch);

  int64_t size() const { return TemporariesOffset() + temporary_peak_; }
  // Of the resident buffers that the batch uses.
  int64_t resident_bytes() const;
  void Place(std::byte* block);

  // The twin of a pointer into one of the work's buffers, or else null.
  void* Translate(const Work& work, const void* host) const;

  // The work's buffer that a pointer points into, or else an empty one.
  Buffer BufferOf(const Work& work, const void* host) const;

  // The twin of a buffer that outlives this object. One that is not resident is uploaded, once
  // however often it is named.
  template <typename T>
  const T* Constant(const Buffer& buffer) {
    return static_cast<const T*>(TwinOfConstant(buffer));
  }

  // What `make` derives from `anchor` and `partner`, either of which may be empty. It is called at
  // most once in a batch. If both are resident and there is room, its array becomes resident too,
  // and is kept with the anchor for later batches.
  const Derivation& Derived(const Residency::Key& key, const Buffer& anchor, const Buffer& partner,
                            absl::FunctionRef<Derivation()> make);

  // Uploads a copy of `table`.
  template <typename T>
  const T* Table(const std::vector<T>& table) {
    return static_cast<const T*>(AddTable(std::as_bytes(std::span(table))));
  }

  // Uninitialised, and handed out again after RecycleTemporaries.
  void* Temporary(int64_t bytes);
  void RecycleTemporaries() { temporary_bytes_ = 0; }

  std::vector<Extent> Uploads();
  const std::vector<Extent>& Downloads() const { return downloads_; }

 private:
  struct Twin {
    const Buffer* buffer;
    // The device copy; or null, if the twin lies at `offset` in the block.
    std::byte* resident;
    int64_t offset;
  };

  const Twin* Find(const Work& work, const void* host) const;
  // Reserves a twin at the end of the first four sections.
  Extent Append(std::span<const std::byte> host);
  // Returns the offset.
  int64_t AddUpload(std::span<const std::byte> host);
  const void* TwinOfConstant(const Buffer& buffer);
  const void* AddTable(std::span<const std::byte> table);
  int64_t TemporariesOffset() const;
  void* Address(int64_t offset) const { return reinterpret_cast<void*>(base_ + offset); }

  uintptr_t base_ = kAlignment;
  // Each work's twins, by host address.
  std::unordered_map<const Work*, std::vector<Twin>> twins_;
  std::vector<Extent> downloads_;
  std::vector<Extent> uploads_;
  // The offsets of the inputs and constants, by host address and size.
  std::map<std::pair<const std::byte*, int64_t>, int64_t> uploaded_;
  // The sizes of the resident buffers, by device address.
  std::unordered_map<const std::byte*, int64_t> residents_;
  // By key, and the host addresses of the anchor and the partner.
  std::map<std::tuple<Residency::Key, const void*, const void*>, Derivation> derived_;
  int64_t end_ = 0;
  std::vector<std::byte> tables_;
  // Where the temporaries start, once the first pass has shown.
  int64_t temporaries_ = 0;
  int64_t temporary_bytes_ = 0;
  int64_t temporary_peak_ = 0;
};

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_PLAN_BATCH_MEMORY_H_
