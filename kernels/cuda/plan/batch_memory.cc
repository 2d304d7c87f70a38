#include "kernels/cuda/plan/batch_memory.h"

#include <algorithm>
#include <memory>

#include "tensor/sizes.h"

namespace matlane::kernels::cuda {
namespace {

int64_t Padded(int64_t bytes) {
  return CeilDiv(bytes, BatchMemory::kAlignment) * BatchMemory::kAlignment;
}

// A derivation as its anchor keeps it.
struct KeptDerivation {
  BatchMemory::Derivation derivation;
  // Tells the partner from another buffer, even one that later lies at the same address.
  std::weak_ptr<void> partner;
};

BatchMemory::Derivation RecallOrMake(const DerivedKey& key, const Buffer& anchor,
                                     const Buffer& partner,
                                     absl::FunctionRef<BatchMemory::Derivation()> make) {
  Storage* storage = ResidentStorage(anchor);
  if (storage == nullptr || (partner.size() > 0 && partner.storage() == nullptr)) return make();
  auto kept = storage->Recall<KeptDerivation>(key);
  if (kept == nullptr) {
    BatchMemory::Derivation made = make();
    absl::StatusOr<Buffer> array =
        storage->allocator()->MakeResident(made.array, Readers::kKernels);
    if (!array.ok()) return made;
    kept =
        storage->Remember(key, KeptDerivation{{*std::move(array), made.summary}, partner.owner()});
  }
  return kept->partner.lock() == partner.owner() ? kept->derivation : make();
}

}  // namespace

BatchMemory::BatchMemory(std::span<Work* const> batch) {
  using enum ValueId::Role;
  // `place` gives the offset of a buffer that is not on the device.
  const auto locate = [&](ValueId::Role role, std::vector<Buffer> Work::*buffers, auto place) {
    for (const Work* work : batch) {
      std::vector<Location>& locations = locations_[work][static_cast<size_t>(role)];
      for (const Buffer& buffer : work->*buffers) {
        std::byte* resident = DeviceAddress(buffer);
        if (resident != nullptr) residents_[resident] = buffer.size();
        const bool in_block = resident == nullptr && buffer.size() > 0;
        locations.push_back({resident, in_block ? place(buffer) : 0, buffer.size()});
      }
    }
  };
  locate(kOutput, &Work::outputs, [&](const Buffer& output) {
    return downloads_.emplace_back(Extent{output.data(), Append(output.size()), output.size()})
        .offset;
  });
  locate(kScratch, &Work::scratch, [&](const Buffer& scratch) { return Append(scratch.size()); });

  std::map<BufferId, int> readers;
  for (const Work* work : batch) {
    for (const Buffer& input : work->inputs) {
      if (++readers[IdentityOf(input)] == 2) AddressOfConstant(input);
    }
  }
  locate(kInput, &Work::inputs,
         [&](const Buffer& input) { return AddUpload(input.as<const std::byte>()); });
}

int64_t BatchMemory::resident_bytes() const {
  int64_t bytes = 0;
  for (const auto& entry : residents_) bytes += entry.second;
  return bytes;
}

void BatchMemory::Place(std::byte* block) {
  base_ = reinterpret_cast<uintptr_t>(block);
  temporaries_ = TemporariesOffset();
  tables_.clear();
#ifdef MATLANE_EMULATED_CUDA
  // One block would hide a stray access from the sanitizer, unless it knows of the padding.
  const auto fence = [&](int64_t offset, int64_t size) {
    emulation::ForbidAccess(block + offset + size, Padded(size) - size);
  };
  for (const Extent& upload : uploads_) fence(upload.offset, upload.size);
  for (const auto& entry : locations_) {
    for (const std::vector<Location>& locations : entry.second) {
      for (const Location& location : locations) {
        if (location.resident == nullptr) fence(location.offset, location.size);
      }
    }
  }
#endif
}

void* BatchMemory::Bind(const Work& work, const InputRef& ref) const {
  if (!ref.present()) return nullptr;
  const Location& at = locations_.at(&work)[static_cast<size_t>(ref.value.role)][ref.value.index];
  return at.resident != nullptr ? at.resident + ref.offset : Address(at.offset + ref.offset);
}

const BatchMemory::Derivation& BatchMemory::Derived(const DerivedKey& key, const Buffer& anchor,
                                                    const Buffer& partner,
                                                    absl::FunctionRef<Derivation()> make) {
  const auto [place, is_new] = derived_.try_emplace({key, IdentityOf(anchor), IdentityOf(partner)});
  if (is_new) place->second = RecallOrMake(key, anchor, partner, make);
  return place->second;
}

void* BatchMemory::Temporary(int64_t bytes) {
  void* address = Address(temporaries_ + temporary_bytes_);
  temporary_bytes_ += Padded(bytes);
  temporary_peak_ = std::max(temporary_peak_, temporary_bytes_);
  return address;
}

std::vector<Extent> BatchMemory::Uploads() {
  std::vector<Extent> uploads = uploads_;
  if (!tables_.empty()) uploads.push_back({tables_.data(), end_, std::ssize(tables_)});
  return uploads;
}

int64_t BatchMemory::Append(int64_t bytes) { return std::exchange(end_, end_ + Padded(bytes)); }

int64_t BatchMemory::AddUpload(std::span<const std::byte> host) {
  const auto [place, is_new] = uploaded_.try_emplace({host.data(), std::ssize(host)}, end_);
  if (is_new) {
    uploads_.push_back(
        {const_cast<std::byte*>(host.data()), Append(std::ssize(host)), std::ssize(host)});
  }
  return place->second;
}

const void* BatchMemory::AddressOfConstant(const Buffer& buffer) {
  if (buffer.size() == 0) return nullptr;
  if (const std::byte* resident = DeviceAddress(buffer)) {
    residents_[resident] = buffer.size();
    return resident;
  }
  return Address(AddUpload(buffer.as<const std::byte>()));
}

const void* BatchMemory::AddTable(std::span<const std::byte> table) {
  const int64_t offset = Padded(std::ssize(tables_));
  tables_.resize(offset);
  tables_.insert(tables_.end(), table.begin(), table.end());
  return Address(end_ + offset);
}

int64_t BatchMemory::TemporariesOffset() const { return end_ + Padded(std::ssize(tables_)); }

}  // namespace matlane::kernels::cuda
