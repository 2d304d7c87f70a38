#ifndef MATLANE_KERNELS_CPU_BLOCK_CURSOR_H_
#define MATLANE_KERNELS_CPU_BLOCK_CURSOR_H_

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "kernels/cpu/simd/sparse_rows.h"
#include "kernels/pattern.h"

namespace matlane::kernels::cpu {

// Up to Panel::kMaxRows rows from one row of blocks, which it yields as a series of panels.
class BlockCursor {
 public:
  static constexpr bool kHasGaps = false;

  BlockCursor(const Pattern& pattern, int64_t stacked_row, int64_t row_in_block, int64_t rows)
      : columns_(pattern.columns().data()),
        block_cols_(pattern.block_cols),
        block_size_(pattern.block_size()),
        row_in_block_(row_in_block),
        rows_(rows),
        entry_(pattern.offsets()[stacked_row]),
        end_(pattern.offsets()[stacked_row + 1]) {}

  int64_t rows() const { return rows_; }
  Panel panel() const { return {rows_, cols_, panel_columns_}; }

  // Moves to the next panel, if there is one. Leaves out the columns whose byte in `keep` is 0, so
  // the panel may be empty.
  bool Next(const uint8_t* keep = nullptr) {
    if (entry_ == end_) return false;
    int64_t cols = 0;
    for (int64_t room = Panel::kMaxColumns; room > 0 && entry_ < end_;) {
      const int64_t count = std::min(room, block_cols_ - col_in_block_);
      const int64_t column = columns_[entry_] * block_cols_ + col_in_block_;
      const int64_t value = entry_ * block_size_ + row_in_block_ * block_cols_ + col_in_block_;
      for (int64_t j = 0; j < count; ++j) {
        panel_columns_[cols] = column + j;
        values_[cols] = value + j;
        cols += keep == nullptr || keep[column + j] != 0 ? 1 : 0;
      }
      room -= count;
      col_in_block_ += count;
      if (col_in_block_ == block_cols_) {
        col_in_block_ = 0;
        ++entry_;
      }
    }
    cols_ = cols;
    return true;
  }

  // These copy between the pattern's values and a panel's, if no column was left out.
  template <typename S>
  void Gather(const S* values, S* panel) const {
    ForEachValueRun([&](int64_t value, int64_t element, auto count) {
      std::memcpy(panel + element, values + value, count * sizeof(S));
    });
  }
  template <typename S>
  void Scatter(const S* panel, S* values) const {
    ForEachValueRun([&](int64_t value, int64_t element, auto count) {
      std::memcpy(values + value, panel + element, count * sizeof(S));
    });
  }

 private:
  // The length is a constant, so that each copy is one move.
  template <typename Copy>
  void ForEachValueRun(Copy copy) const {
    const auto in_runs_of = [&](auto count) {
      const int64_t rows = rows_;
      const int64_t stride = block_cols_;
      for (int64_t j = 0; j < cols_; j += count) {
        const int64_t first = values_[j];
        for (int64_t i = 0; i < rows; ++i)
          copy(first + i * stride, i * Panel::kMaxColumns + j, count);
      }
    };
    if (block_cols_ % 4 == 0) return in_runs_of(std::integral_constant<int64_t, 4>());
    in_runs_of(std::integral_constant<int64_t, 1>());
  }

  const int32_t* columns_;
  int64_t block_cols_;
  int64_t block_size_;
  int64_t row_in_block_;
  int64_t rows_;
  int64_t entry_;
  int64_t end_;
  int64_t col_in_block_ = 0;
  int64_t cols_ = 0;
  int64_t panel_columns_[Panel::kMaxColumns];
  int64_t values_[Panel::kMaxColumns];
};

}  // namespace matlane::kernels::cpu

#endif  // MATLANE_KERNELS_CPU_BLOCK_CURSOR_H_
