#include "kernels/cpu/split_rows.h"

#include <algorithm>

#include "kernels/cpu/partial_sums.h"

namespace matlane::kernels::cpu {

SplitRows::SplitRows(const Pattern& pattern, int64_t passes, int64_t partial_size)
    : passes_(passes), partial_size_(partial_size) {
  constexpr int64_t kMostSlices = 256;
  const int64_t slices =
      std::min(kMostSlices, PartialSums<double>::kCapacity / passes / (partial_size + 1));
  if (pattern.block_size() != 1 || slices < 2) return;
  const int64_t shortest = std::max(kShortestRow / 2, pattern.entries() / slices);
  // A row of two slices holds one of these entries, so the other rows need not be looked at.
  const std::span<const int64_t> offsets = pattern.offsets();
  for (int64_t entry = 2 * shortest - 1; entry < pattern.entries(); entry += 2 * shortest) {
    const int64_t row =
        std::upper_bound(offsets.begin(), offsets.end(), entry) - offsets.begin() - 1;
    const int64_t length = offsets[row + 1] - offsets[row];
    const int64_t count = length / shortest;
    if (count < 2 || (!slices_.empty() && slices_.back().row == row)) continue;
    const int64_t first = std::ssize(slices_);
    for (int64_t i = 0; i < count; ++i) {
      slices_.push_back({row, offsets[row] + length * i / count,
                         offsets[row] + length * (i + 1) / count, first, count});
    }
  }
}

Rows<double> SplitRows::PartialsFrom(int64_t pass, int64_t slice) {
  // No sooner, so that a batch holds this memory only for the jobs that have started.
  std::call_once(allocated_, [this] {
    partials_.resize(passes_ * slices_.size() * partial_size_);
    finished_ = std::vector<std::atomic<int32_t>>(passes_ * slices_.size());
  });
  return Rows<double>{partials_.data(), partial_size_}.From(pass * std::ssize(slices_) + slice);
}

bool SplitRows::Finish(int64_t pass, int64_t slice) {
  return ++finished_[pass * slices_.size() + slices_[slice].first] == slices_[slice].count;
}

}  // namespace matlane::kernels::cpu
