#include "kernels/cpu/band.h"

#include <limits>
#include <numeric>

namespace matlane::kernels::cpu {
namespace {

constexpr int64_t kFewestRows = 4;
constexpr int64_t kShortestRun = 8;
// What a stretch costs beyond its elements, in columns.
constexpr int64_t kStretchCost = 8;
// How many of a panel's elements take as long as an entry that is taken alone.
constexpr double kElementsPerEntry = 1.4;

// How many of the `most` ids from `ids` on are consecutive. `guess` is tried first.
int64_t RunLength(const int32_t* ids, int64_t most, int64_t guess) {
  const auto broken_at = [ids](int64_t i) { return ids[i] - ids[0] != i; };
  if (guess < most && !broken_at(guess - 1) && broken_at(guess)) return guess;
  return broken_at(most - 1) ? FirstRowWhere({1, most - 1}, broken_at) : most;
}

// Turns most scattered patterns away at the cost of one cache line.
bool MiddleIsInARun(const int32_t* ids, int64_t count) {
  if (count < 2 * kShortestRun) return false;
  constexpr int64_t kReach = kShortestRun - 1;
  const int32_t* middle = ids + count / 2;
  return middle[kReach] - middle[0] == kReach || middle[0] - middle[-kReach] == kReach;
}

}  // namespace

bool Band::Find(const Pattern& pattern, RowRange rows) {
  const int32_t* columns = pattern.columns().data();
  const int64_t* offsets = offsets_ = pattern.offsets().data() + rows.first;
  const int64_t height = rows_ = rows.size();
  if (height < kFewestRows || !MiddleIsInARun(columns + offsets[0], offsets[1] - offsets[0])) {
    return false;
  }
  int64_t next[kMaxRows];
  std::copy_n(offsets, height, next);
  int64_t entries_left = offsets[height] - offsets[0];
  auto affordable_elements = static_cast<int64_t>(kElementsPerEntry * entries_left);
  for (count_ = 0; entries_left > 0; ++count_) {
    if (count_ == kMaxStretches) return false;
    Stretch& stretch = stretches_[count_];
    int32_t first = std::numeric_limits<int32_t>::max();
    int32_t end = 0;
    int64_t length = 1;
    for (int64_t i = 0; i < height; ++i) {
      stretch.run_first[i] = stretch.run_end[i] = 0;
      if (next[i] == offsets[i + 1]) continue;
      length = RunLength(columns + next[i], offsets[i + 1] - next[i], length);
      first = std::min(first, stretch.run_first[i] = columns[next[i]]);
      end = std::max(end, stretch.run_end[i] = static_cast<int32_t>(stretch.run_first[i] + length));
      next[i] += length;
      entries_left -= length;
    }
    stretch.first = first;
    stretch.end = end;
    affordable_elements -= height * (kStretchCost + end - first);
    if (affordable_elements < entries_left) return false;
  }
  return true;
}

bool BandCursor::Next(const uint8_t* keep) {
  if (next_column_ == band_.stretches_[stretch_].end) {
    if (stretch_ + 1 == band_.count_) return false;
    next_column_ = band_.stretches_[++stretch_].first;
  }
  const Band::Stretch& stretch = band_.stretches_[stretch_];
  const int64_t first = next_column_;
  const int64_t cols = std::min(Panel::kMaxColumns, stretch.end - first);
  for (int64_t i = 0, height = rows(); i < height; ++i) {
    spans_[i] = {std::clamp<int64_t>(stretch.run_first[i] - first, 0, cols),
                 std::clamp<int64_t>(stretch.run_end[i] - first, 0, cols)};
    value_ends_[i] += spans_[i].size();
  }
  std::iota(columns_, columns_ + Panel::kMaxColumns, first);
  cols_ = cols;
  next_column_ += cols;
  if (keep != nullptr) KeepColumns(keep + first);
  return true;
}

void BandCursor::KeepColumns(const uint8_t* keep) {
  int64_t kept_before[Panel::kMaxColumns + 1] = {};
  for (int64_t j = 0; j < cols_; ++j) {
    columns_[kept_before[j]] = columns_[j];
    kept_before[j + 1] = kept_before[j] + (keep[j] != 0 ? 1 : 0);
  }
  cols_ = kept_before[cols_];
  for (int64_t i = 0; i < rows(); ++i) {
    spans_[i] = {kept_before[spans_[i].first], kept_before[spans_[i].end]};
  }
}

}  // namespace matlane::kernels::cpu
