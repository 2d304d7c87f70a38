#ifndef MATLANE_KERNELS_CUDA_PLAN_BATCH_MEMORY_H_
#define MATLANE_KERNELS_CUDA_PLAN_BATCH_MEMORY_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <tuple>
#include <vector>

#include "absl/functional/function_ref.h"
#include "kernels/cuda/plan/batch_layout.h"
#include "tensor/storage.h"

namespace matlane::kernels::cuda {

// Gives a planner the device addresses of all that its batch needs. The first block holds
//
//   | the layout's values | constants and tables | temporaries |
//
// with as much room for the last two as was foreseen. What outgrows that goes into further blocks,
// so nothing moves once it has an address. If a block cannot be had, planning goes on against
// made-up addresses, and only tells how much room it needs.
class BatchMemory {
 public:
  // An array that is computed from index arrays, and a number that sums it up.
  struct Derivation {
    Buffer array;
    int64_t summary = 0;
  };

  // In bytes, as multiples of kBufferAlignment.
  struct Room {
    int64_t uploaded = 0;
    int64_t temporaries = 0;
  };

  // A block, or a part of one, and what is uploaded into it.
  struct Region {
    std::byte* base = nullptr;
    int64_t size = 0;
    int64_t used = 0;
    // The most that `used` has been.
    int64_t peak = 0;
    std::vector<Extent> uploads;
  };

  // Gives a block of at least one byte, or null.
  using Source = std::function<std::byte*(int64_t bytes)>;

  // The layout must outlive it. Without `keeps_derived`, Derived makes nothing resident.
  BatchMemory(const BatchLayout& layout, bool keeps_derived)
      : layout_(layout), keeps_derived_(keeps_derived) {}

  // Starts a pass of planning. Only what was derived is kept from an earlier one. `later_room` is
  // the least that a further block of tables has.
  void Start(Source source, Room room, int64_t later_room);

  // Whether every address of this pass is real.
  bool placed() const { return placed_; }
  // With this, another pass needs no further block.
  Room room_used() const { return {uploaded_bytes_, temporary_peak_}; }

  // The device's address for a Ref of one of the batch's works. Null for an absent one.
  void* Bind(const Work& work, const InputRef& ref) const {
    if (!ref.present()) return nullptr;
    const BatchLayout::Location& at = layout_.Find(work, ref.value);
    return (at.resident != nullptr ? at.resident : uploaded_[0].base + at.offset) + ref.offset;
  }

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
  void RecycleTemporaries();

  // The same for two temporaries only if they lie in one block, and never 0.
  uintptr_t HomeOfTemporary(const void* temporary) const;

  // The first starts with the layout's values, but its `uploads` leave them out.
  const std::vector<Region>& uploaded_regions() const { return uploaded_; }
  // The constants that are resident, by their device address.
  const std::map<const std::byte*, Buffer>& resident_constants() const { return residents_; }

  // Tells the emulation which bytes are padding. One block would hide a stray access from it.
  void FencePadding() const;

 private:
  Region NewRegion(int64_t bytes);
  const void* AddUpload(std::span<const std::byte> host);
  const void* AddressOfConstant(const Buffer& buffer);
  const void* AddTable(std::span<const std::byte> table);

  const BatchLayout& layout_;
  const bool keeps_derived_;
  // By key, anchor and partner.
  std::map<std::tuple<DerivedKey, BufferId, BufferId>, Derivation> derived_;

  Source source_;
  int64_t later_room_ = 0;
  bool placed_ = false;
  uintptr_t made_up_end_ = 0;
  std::vector<Region> uploaded_;
  std::vector<Region> temporaries_;
  std::vector<std::vector<std::byte>> tables_;
  // The device addresses of the inputs and constants that are uploaded, by host address and size.
  // It is empty until a constant is asked for.
  std::map<BufferId, const void*> mirrors_;
  std::map<const std::byte*, Buffer> residents_;
  int64_t uploaded_bytes_ = 0;
  int64_t temporary_bytes_ = 0;
  int64_t temporary_peak_ = 0;
};

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_PLAN_BATCH_MEMORY_H_
