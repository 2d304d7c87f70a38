#include "kernels/cuda/plan/batch_memory.h"

#include <algorithm>
#include <functional>

#include "tensor/sizes.h"

namespace matlane::kernels::cuda {
namespace {

int64_t Padded(int64_t bytes) {
  return CeilDiv(bytes, BatchMemory::kAlignment) * BatchMemory::kAlignment;
}

}  // namespace

BatchMemory::BatchMemory(std::span<Work* const> batch) {
  const auto for_each = [&](std::vector<Buffer> Work::*buffers, auto visit) {
    for (const Work* work : batch) {
      for (const Buffer& buffer : work->*buffers) {
        if (buffer.size() > 0) visit(twins_[work], buffer.as<const std::byte>());
      }
    }
  };
  using Bytes = std::span<const std::byte>;
  using Twins = std::vector<Extent>;
  for_each(&Work::outputs, [&](Twins& twins, Bytes host) {
    twins.push_back(downloads_.emplace_back(Append(host)));
  });
  for_each(&Work::scratch, [&](Twins& twins, Bytes host) { twins.push_back(Append(host)); });

  std::unordered_map<const std::byte*, int> readers;
  for_each(&Work::inputs, [&](Twins& /*twins*/, Bytes host) {
    if (++readers[host.data()] == 2) AddConstant(host);
  });
  for_each(&Work::inputs, [&](Twins& twins, Bytes host) {
    const auto offset =
        static_cast<int64_t>(reinterpret_cast<uintptr_t>(AddConstant(host)) - base_);
    twins.push_back({const_cast<std::byte*>(host.data()), offset, std::ssize(host)});
  });

  for (auto& entry : twins_) {
    std::sort(entry.second.begin(), entry.second.end(),
              [](const Extent& a, const Extent& b) { return std::less()(a.host, b.host); });
  }
}

void BatchMemory::Place(std::byte* block) {
  base_ = reinterpret_cast<uintptr_t>(block);
  temporaries_ = TemporariesOffset();
  tables_.clear();
#ifdef MATLANE_EMULATED_CUDA
  // One block would hide a stray access from the sanitizer, unless it knows of the padding.
  const auto fence = [&](const Extent& twin) {
    emulation::ForbidAccess(block + twin.offset + twin.size, Padded(twin.size) - twin.size);
  };
  std::for_each(uploads_.begin(), uploads_.end(), fence);
  for (const auto& entry : twins_) std::for_each(entry.second.begin(), entry.second.end(), fence);
#endif
}

void* BatchMemory::Translate(const Work& work, const void* host) const {
  const auto found = twins_.find(&work);
  if (found == twins_.end()) return nullptr;
  const std::vector<Extent>& twins = found->second;
  const auto address = reinterpret_cast<uintptr_t>(host);
  const auto start = [](const Extent& twin) { return reinterpret_cast<uintptr_t>(twin.host); };
  const auto twin = std::partition_point(
      twins.begin(), twins.end(), [&](const Extent& e) { return start(e) + e.size <= address; });
  if (twin == twins.end() || address < start(*twin)) return nullptr;
  return Address(twin->offset + static_cast<int64_t>(address - start(*twin)));
}

const Buffer& BatchMemory::Derived(const Key& key, absl::FunctionRef<Buffer()> make) {
  const auto [place, is_new] = derived_.try_emplace(key);
  if (is_new) place->second = make();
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

Extent BatchMemory::Append(std::span<const std::byte> host) {
  return {const_cast<std::byte*>(host.data()), std::exchange(end_, end_ + Padded(std::ssize(host))),
          std::ssize(host)};
}

const void* BatchMemory::AddConstant(std::span<const std::byte> host) {
  if (host.empty()) return nullptr;
  const auto [place, is_new] = uploaded_.try_emplace({host.data(), std::ssize(host)}, end_);
  if (is_new) uploads_.push_back(Append(host));
  return Address(place->second);
}

const void* BatchMemory::AddTable(std::span<const std::byte> table) {
  const int64_t offset = Padded(std::ssize(tables_));
  tables_.resize(offset);
  tables_.insert(tables_.end(), table.begin(), table.end());
  return Address(end_ + offset);
}

int64_t BatchMemory::TemporariesOffset() const { return end_ + Padded(std::ssize(tables_)); }

}  // namespace matlane::kernels::cuda
