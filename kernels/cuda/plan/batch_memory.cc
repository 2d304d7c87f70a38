#include "kernels/cuda/plan/batch_memory.h"

#include <algorithm>
#include <memory>
#include <utility>

namespace matlane::kernels::cuda {
namespace {

// Small temporaries then share a block, in which cuBLAS can stride from one to the next.
constexpr int64_t kLeastTemporaryBlock = 1 << 20;

std::byte* TakeFrom(BatchMemory::Region& region, int64_t bytes) {
  std::byte* address = region.base + region.used;
  region.used += bytes;
  region.peak = std::max(region.peak, region.used);
  return address;
}

// A derivation as its anchor keeps it.
struct KeptDerivation {
  BatchMemory::Derivation derivation;
  // Tells the partner from another buffer, even one that later lies at the same address.
  std::weak_ptr<void> partner;
};

BatchMemory::Derivation RecallOrMake(const DerivedKey& key, const Buffer& anchor,
                                     const Buffer& partner, bool keep,
                                     absl::FunctionRef<BatchMemory::Derivation()> make) {
  Storage* storage = ResidentStorage(anchor);
  if (storage == nullptr || (partner.size() > 0 && partner.storage() == nullptr)) return make();
  auto kept = storage->Recall<KeptDerivation>(key);
  if (kept == nullptr) {
    BatchMemory::Derivation made = make();
    if (!keep) return made;
    absl::StatusOr<Buffer> array =
        storage->allocator()->MakeResident(made.array, Readers::kKernels);
    if (!array.ok()) return made;
    kept =
        storage->Remember(key, KeptDerivation{{*std::move(array), made.summary}, partner.owner()});
  }
  return kept->partner.lock() == partner.owner() ? kept->derivation : make();
}

}  // namespace

void BatchMemory::Start(Source source, Room room, int64_t later_room) {
  source_ = std::move(source);
  later_room_ = later_room;
  placed_ = true;
  made_up_end_ = kBufferAlignment;
  tables_.clear();
  mirrors_.clear();
  residents_.clear();
  uploaded_bytes_ = temporary_bytes_ = temporary_peak_ = 0;

  Region first = NewRegion(layout_.size() + room.uploaded + room.temporaries);
  first.size -= room.temporaries;
  TakeFrom(first, layout_.size());
  temporaries_ = {{first.base + first.size, room.temporaries}};
  uploaded_ = {std::move(first)};
}

BatchMemory::Region BatchMemory::NewRegion(int64_t bytes) {
  if (placed_ && bytes > 0) {
    if (std::byte* block = source_(bytes)) return {block, bytes};
    placed_ = false;
  }
  return {reinterpret_cast<std::byte*>(std::exchange(made_up_end_, made_up_end_ + bytes)), bytes};
}

const BatchMemory::Derivation& BatchMemory::Derived(const DerivedKey& key, const Buffer& anchor,
                                                    const Buffer& partner,
                                                    absl::FunctionRef<Derivation()> make) {
  const auto [place, is_new] = derived_.try_emplace({key, IdentityOf(anchor), IdentityOf(partner)});
  if (is_new) place->second = RecallOrMake(key, anchor, partner, keeps_derived_, make);
  return place->second;
}

void* BatchMemory::Temporary(int64_t bytes) {
  bytes = PaddedSize(bytes);
  temporary_bytes_ += bytes;
  temporary_peak_ = std::max(temporary_peak_, temporary_bytes_);
  int64_t held = 0;
  for (Region& region : temporaries_) {
    if (region.used + bytes <= region.size) return TakeFrom(region, bytes);
    held += region.size;
  }
  // Growing by halves keeps the blocks few, and the waste small.
  temporaries_.push_back(NewRegion(std::max({bytes, PaddedSize(held / 2), kLeastTemporaryBlock})));
  return TakeFrom(temporaries_.back(), bytes);
}

void BatchMemory::RecycleTemporaries() {
  temporary_bytes_ = 0;
  for (Region& region : temporaries_) region.used = 0;
}

uintptr_t BatchMemory::HomeOfTemporary(const void* temporary) const {
  const auto holds = [address = reinterpret_cast<uintptr_t>(temporary)](const Region& region) {
    return address - reinterpret_cast<uintptr_t>(region.base) < static_cast<uint64_t>(region.size);
  };
  return 1 + (std::ranges::find_if(temporaries_, holds) - temporaries_.begin());
}

const void* BatchMemory::AddUpload(std::span<const std::byte> host) {
  const int64_t bytes = PaddedSize(std::ssize(host));
  if (uploaded_.back().used + bytes > uploaded_.back().size) {
    uploaded_.push_back(NewRegion(bytes + later_room_));
  }
  uploaded_bytes_ += bytes;
  Region& region = uploaded_.back();
  if (bytes > 0) {
    region.uploads.push_back({const_cast<std::byte*>(host.data()), region.used, std::ssize(host)});
  }
  return TakeFrom(region, bytes);
}

const void* BatchMemory::AddressOfConstant(const Buffer& buffer) {
  if (buffer.size() == 0) return nullptr;
  if (const std::byte* resident = DeviceAddress(buffer)) {
    residents_.try_emplace(resident, buffer);
    return resident;
  }
  if (mirrors_.empty()) {
    for (const Extent& input : layout_.uploads()) {
      mirrors_[{input.host, input.size}] = uploaded_[0].base + input.offset;
    }
  }
  const auto [place, is_new] = mirrors_.try_emplace({buffer.data(), buffer.size()});
  if (is_new) place->second = AddUpload(buffer.as<const std::byte>());
  return place->second;
}

const void* BatchMemory::AddTable(std::span<const std::byte> table) {
  return AddUpload(tables_.emplace_back(table.begin(), table.end()));
}

void BatchMemory::FencePadding() const {
#ifdef MATLANE_EMULATED_CUDA
  const auto fence = [](const Region& region, int64_t offset, int64_t size) {
    emulation::ForbidAccess(region.base + offset + size, PaddedSize(size) - size);
  };
  for (const BatchLayout::Location& value : layout_.locations()) {
    if (value.resident == nullptr) fence(uploaded_[0], value.offset, value.size);
  }
  for (const std::vector<Region>* regions : {&uploaded_, &temporaries_}) {
    for (const Region& region : *regions) {
      for (const Extent& upload : region.uploads) fence(region, upload.offset, upload.size);
      emulation::ForbidAccess(region.base + region.peak, region.size - region.peak);
    }
  }
#endif
}

}  // namespace matlane::kernels::cuda
