#include "kernels/cuda/plan/batch_memory.h"

#include <algorithm>
#include <memory>

#include "tensor/sizes.h"

namespace matlane::kernels::cuda {
namespace {

int64_t Padded(int64_t bytes) {
  return CeilDiv(bytes, BatchMemory::kAlignment) * BatchMemory::kAlignment;
}

uintptr_t StartOf(const Buffer& buffer) { return reinterpret_cast<uintptr_t>(buffer.data()); }

// A derivation as its anchor keeps it.
struct KeptDerivation {
  BatchMemory::Derivation derivation;
  // Tells the partner from another buffer, even one that later lies at the same address.
  std::weak_ptr<void> partner;
};

BatchMemory::Derivation RecallOrMake(const Residency::Key& key, const Buffer& anchor,
                                     const Buffer& partner,
                                     absl::FunctionRef<BatchMemory::Derivation()> make) {
  Residency* residency = Residency::Of(anchor);
  if (residency == nullptr || (partner.size() > 0 && Residency::Of(partner) == nullptr)) {
    return make();
  }
  auto kept = residency->Recall<KeptDerivation>(key);
  if (kept == nullptr) {
    BatchMemory::Derivation made = make();
    absl::StatusOr<Buffer> settled = residency->housing().Settle(made.array);
    if (!settled.ok()) return made;
    kept = residency->Remember(
        key, KeptDerivation{{*std::move(settled), made.summary}, partner.owner()});
  }
  return kept->partner.lock() == partner.owner() ? kept->derivation : make();
}

}  // namespace

BatchMemory::BatchMemory(std::span<Work* const> batch) {
  using Bytes = std::span<const std::byte>;
  // `place` gives the offset of a buffer that is not resident.
  const auto add_twins = [&](std::vector<Buffer> Work::*buffers, auto place) {
    for (const Work* work : batch) {
      for (const Buffer& buffer : work->*buffers) {
        if (buffer.size() == 0) continue;
        std::byte* resident = Residency::DeviceAddress(buffer);
        if (resident != nullptr) residents_[resident] = buffer.size();
        twins_[work].push_back(
            {&buffer, resident, resident != nullptr ? 0 : place(buffer.as<const std::byte>())});
      }
    }
  };
  add_twins(&Work::outputs,
            [&](Bytes host) { return downloads_.emplace_back(Append(host)).offset; });
  add_twins(&Work::scratch, [&](Bytes host) { return Append(host).offset; });

  std::unordered_map<const std::byte*, int> readers;
  for (const Work* work : batch) {
    for (const Buffer& input : work->inputs) {
      if (++readers[input.data()] == 2) TwinOfConstant(input);
    }
  }
  add_twins(&Work::inputs, [&](Bytes host) { return AddUpload(host); });

  // Stable, so that an output which is also listed as scratch is found as the output.
  for (auto& entry : twins_) {
    std::stable_sort(entry.second.begin(), entry.second.end(), [](const Twin& a, const Twin& b) {
      return StartOf(*a.buffer) < StartOf(*b.buffer);
    });
  }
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
  for (const auto& entry : twins_) {
    for (const Twin& twin : entry.second) {
      if (twin.resident == nullptr) fence(twin.offset, twin.buffer->size());
    }
  }
#endif
}

void* BatchMemory::Translate(const Work& work, const void* host) const {
  const Twin* twin = Find(work, host);
  if (twin == nullptr) return nullptr;
  const int64_t within = static_cast<const std::byte*>(host) - twin->buffer->data();
  return twin->resident != nullptr ? twin->resident + within : Address(twin->offset + within);
}

Buffer BatchMemory::BufferOf(const Work& work, const void* host) const {
  const Twin* twin = Find(work, host);
  return twin != nullptr ? *twin->buffer : Buffer();
}

const BatchMemory::Derivation& BatchMemory::Derived(const Residency::Key& key, const Buffer& anchor,
                                                    const Buffer& partner,
                                                    absl::FunctionRef<Derivation()> make) {
  const auto [place, is_new] = derived_.try_emplace({key, anchor.data(), partner.data()});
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

const BatchMemory::Twin* BatchMemory::Find(const Work& work, const void* host) const {
  const auto found = twins_.find(&work);
  if (found == twins_.end()) return nullptr;
  const std::vector<Twin>& twins = found->second;
  const auto address = reinterpret_cast<uintptr_t>(host);
  const auto twin = std::partition_point(twins.begin(), twins.end(), [&](const Twin& t) {
    return StartOf(*t.buffer) + t.buffer->size() <= address;
  });
  return twin == twins.end() || address < StartOf(*twin->buffer) ? nullptr : &*twin;
}

Extent BatchMemory::Append(std::span<const std::byte> host) {
  return {const_cast<std::byte*>(host.data()), std::exchange(end_, end_ + Padded(std::ssize(host))),
          std::ssize(host)};
}

int64_t BatchMemory::AddUpload(std::span<const std::byte> host) {
  const auto [place, is_new] = uploaded_.try_emplace({host.data(), std::ssize(host)}, end_);
  if (is_new) uploads_.push_back(Append(host));
  return place->second;
}

const void* BatchMemory::TwinOfConstant(const Buffer& buffer) {
  if (buffer.size() == 0) return nullptr;
  if (const std::byte* resident = Residency::DeviceAddress(buffer)) {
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
