// Rows that have many columns in common, and so are taken as panels with gaps.

#ifndef MATLANE_KERNELS_CPU_ROW_GROUP_H_
#define MATLANE_KERNELS_CPU_ROW_GROUP_H_

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>

#include "kernels/cpu/simd/sparse_rows.h"
#include "kernels/cpu/simd/types.h"

namespace matlane::kernels::cpu {

class RowGroup {
 public:
  static constexpr int64_t kMaxRows = 16;

  // How far the panels have been read. Only the group knows what it means.
  struct Position {
    int64_t part = 0;
    int64_t column = 0;
  };

  // Writes the next panel's columns and masks, and gives how many columns it has, or 0 if there is
  // none. The panels go through each row's entries in order.
  virtual int64_t ReadPanel(Position& position, int64_t* columns, uint64_t* masks) const = 0;

  int64_t rows = 0;
  // For each row, the index of its first value.
  const int64_t* value_starts = nullptr;

 protected:
  ~RowGroup() = default;
};

// Calls visit(first, count) for each run of ones.
template <typename Visit>
void ForEachRunOfBits(uint64_t bits, Visit visit) {
  while (bits != 0) {
    const int first = std::countr_zero(bits);
    visit(first, std::countr_one(bits >> first));
    bits &= bits + (uint64_t{1} << first);
  }
}

// Yields a group as a series of panels.
class GroupCursor {
 public:
  static constexpr bool kHasGaps = true;

  explicit GroupCursor(const RowGroup& group) : group_(group) {
    std::copy_n(group.value_starts, group.rows, next_values_);
  }

  int64_t rows() const { return group_.rows; }
  Panel panel() const { return {rows(), cols_, columns_, masks_}; }

  // Moves to the next panel, if there is one. Leaves out the columns whose byte in `keep` is 0, so
  // the panel may be empty.
  bool Next(const uint8_t* keep = nullptr) {
    cols_ = group_.ReadPanel(position_, columns_, masks_);
    if (cols_ == 0) return false;
    for (int64_t i = 0; i < rows(); ++i) {
      values_[i] = next_values_[i];
      ForEachRunOfBits(masks_[i], [&](int /*first*/, int count) { next_values_[i] += count; });
    }
    if (keep != nullptr) KeepColumns(keep);
    return true;
  }

  // These copy between the pattern's values and a panel's, if no column was left out. Gaps read as
  // zeros.
  template <typename S>
  void Gather(const S* values, S* panel) const {
    for (int64_t i = 0; i < rows(); ++i) {
      if (masks_[i] == Panel::FirstBits(cols_)) continue;
      MATLANE_UNROLL for (int64_t j = 0; j < Panel::kMaxColumns; j += kPerMove<S>) {
        std::memset(static_cast<void*>(panel + i * Panel::kMaxColumns + j), 0, kMoveBytes);
      }
    }
    ForEachValueRun([&](int64_t value, int64_t element, int64_t count) {
      CopyRun(values + value, count, panel + element);
    });
  }
  template <typename S>
  void Scatter(const S* panel, S* values) const {
    ForEachValueRun([&](int64_t value, int64_t element, int64_t count) {
      CopyRun(panel + element, count, values + value);
    });
  }

 private:
  static constexpr int64_t kMoveBytes = 16;
  template <typename S>
  static constexpr int64_t kPerMove = kMoveBytes / sizeof(S);

  // By single moves. Given a short run's length, the compiler would start a string instruction,
  // which takes longer than the copy.
  template <typename S>
  static void CopyRun(const S* from, int64_t count, S* to) {
    constexpr int64_t kStep = kPerMove<S>;
    const auto move = [&](int64_t j) { std::memcpy(to + j, from + j, kMoveBytes); };
    if (count == Panel::kMaxColumns) {
      MATLANE_UNROLL for (int64_t j = 0; j < Panel::kMaxColumns; j += kStep) move(j);
    } else if (count >= kStep) {
      for (int64_t j = 0; j < count; j += kStep) move(std::min(j, count - kStep));
    } else {
      MATLANE_UNROLL for (int64_t j = 0; j < kStep - 1; ++j) {
        to[std::min(j, count - 1)] = from[std::min(j, count - 1)];
      }
    }
  }

  template <typename Copy>
  void ForEachValueRun(Copy copy) const {
    for (int64_t i = 0; i < rows(); ++i) {
      int64_t value = values_[i];
      ForEachRunOfBits(masks_[i], [&](int first, int count) {
        copy(value, i * Panel::kMaxColumns + first, count);
        value += count;
      });
    }
  }

  void KeepColumns(const uint8_t* keep) {
    uint64_t kept = 0;
    int64_t cols = 0;
    for (int64_t j = 0; j < cols_; ++j) {
      const uint64_t bit = keep[columns_[j]] != 0 ? 1 : 0;
      kept |= bit << j;
      columns_[cols] = columns_[j];
      cols += static_cast<int64_t>(bit);
    }
    cols_ = cols;
    for (int64_t i = 0; i < rows(); ++i) {
      uint64_t mask = 0;
      int next = 0;
      ForEachRunOfBits(kept, [&](int first, int count) {
        mask |= (masks_[i] >> first & Panel::FirstBits(count)) << next;
        next += count;
      });
      masks_[i] = mask;
    }
  }

  const RowGroup& group_;
  RowGroup::Position position_;
  int64_t cols_ = 0;
  // Each row's first value in this panel, and in the next.
  int64_t values_[RowGroup::kMaxRows];
  int64_t next_values_[RowGroup::kMaxRows];
  uint64_t masks_[RowGroup::kMaxRows];
  int64_t columns_[Panel::kMaxColumns];
};

}  // namespace matlane::kernels::cpu

#endif  // MATLANE_KERNELS_CPU_ROW_GROUP_H_
