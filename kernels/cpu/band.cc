#include "kernels/cpu/band.h"

#include <algorithm>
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

bool Band::Find(const Pattern& pattern, RowRange range) {
  const int32_t* columns = pattern.columns().data();
  const int64_t* offsets = value_starts = pattern.offsets().data() + range.first;
  const int64_t height = rows = range.size();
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

int64_t Band::ReadPanel(Position& position, int64_t* columns, uint64_t* masks) const {
  if (position.part == count_) return 0;
  const Stretch& stretch = stretches_[position.part];
  const int64_t first = stretch.first + position.column;
  const int64_t cols = std::min(Panel::kMaxColumns, stretch.end - first);
  const auto bits_before = [&](int64_t column) {
    return Panel::FirstBits(std::clamp<int64_t>(column - first, 0, cols));
  };
  for (int64_t i = 0; i < rows; ++i) {
    masks[i] = bits_before(stretch.run_end[i]) & ~bits_before(stretch.run_first[i]);
  }
  std::iota(columns, columns + Panel::kMaxColumns, first);
  position.column += cols;
  if (first + cols == stretch.end) position = {position.part + 1};
  return cols;
}

}  // namespace matlane::kernels::cpu
