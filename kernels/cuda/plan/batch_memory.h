#ifndef MATLANE_KERNELS_CUDA_PLAN_BATCH_MEMORY_H_
#define MATLANE_KERNELS_CUDA_PLAN_BATCH_MEMORY_H_

#include <array>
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
#include "kernels/work.h"
#include "tensor/storage.h"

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
// A buffer whose Storage is on the device lies outside the block, and never travels.
//
// Each buffer starts at a multiple of kAlignment wherever it lies on the host, so the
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

  // The device's address for a Ref of one of the batch's works. Null for an absent one.
  void* Bind(const Work& work, const InputRef& ref) const;

  // The address of a buffer that outlives this object. One that is not on the device is uploaded,
  // once however often it is named.
  template <typename T>
  const T* Constant(const Buffer& buffer) {
    return static_cast<const T*>(AddressOfConstant(buffer));
  }

  // What `make` derives from `anchor` and `partner`, either of which may be empty. It is called at
  // most once in a batch. If both are resident and there is room, its array becomes resident too,
  // and is kept with the anchor for later batches.
  const Derivation& Derived(const DerivedKey& key, const Buffer& anchor, const Buffer& partner,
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
  struct Location {
    // Outside the block; or null, if the buffer lies at `offset` in it.
    std::byte* resident;
    int64_t offset;
    int64_t size;
  };
  // Of a work's values, by role and index.
  using Locations = std::array<std::vector<Location>, 4>;

  // Reserves room at the end of the first four sections, and returns its offset.
  int64_t Append(int64_t bytes);
  // Returns the offset.
  int64_t AddUpload(std::span<const std::byte> host);
  const void* AddressOfConstant(const Buffer& buffer);
  const void* AddTable(std::span<const std::byte> table);
  int64_t TemporariesOffset() const;
  void* Address(int64_t offset) const { return reinterpret_cast<void*>(base_ + offset); }

  uintptr_t base_ = kAlignment;
  std::unordered_map<const Work*, Locations> locations_;
  std::vector<Extent> downloads_;
  std::vector<Extent> uploads_;
  // The offsets of the inputs and constants, by host address and size.
  std::map<std::pair<const std::byte*, int64_t>, int64_t> uploaded_;
  // The sizes of the resident buffers, by device address.
  std::unordered_map<const std::byte*, int64_t> residents_;
  // By key, anchor and partner.
  std::map<std::tuple<DerivedKey, BufferId, BufferId>, Derivation> derived_;
  int64_t end_ = 0;
  std::vector<std::byte> tables_;
  // Where the temporaries start, once the first pass has shown.
  int64_t temporaries_ = 0;
  int64_t temporary_bytes_ = 0;
  int64_t temporary_peak_ = 0;
};

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_PLAN_BATCH_MEMORY_H_
