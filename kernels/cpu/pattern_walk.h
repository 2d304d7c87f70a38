// How Sddmm, Spmm and Attention go through a pattern: short rows in batches, and long rows and rows
// of blocks in panels. simd/sparse_rows.h describes both.

#ifndef MATLANE_KERNELS_CPU_PATTERN_WALK_H_
#define MATLANE_KERNELS_CPU_PATTERN_WALK_H_

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "kernels/cpu/job.h"
#include "kernels/cpu/row_ranges.h"
#include "kernels/cpu/simd/elementwise.h"
#include "kernels/cpu/simd/sampled_dots.h"
#include "kernels/cpu/simd/sparse_rows.h"

namespace matlane::kernels::cpu {

// The most that a batch's rows, or its entries, times the dense width may be.
inline constexpr int64_t kBatchElements = 1 << 17;
inline constexpr int64_t kPanelElements = Panel::kMaxRows * Panel::kMaxColumns;
// Panels take wider dense rows in slices.
inline constexpr int64_t kPanelWidth = 512;

// Where a batch or a panel lies.
struct Place {
  // Among the `count` members of the operation, not of the pattern.
  int64_t member = 0;
  // The first row within the member, counting elements.
  int64_t row = 0;
  // The index of the first value among the pattern's.
  int64_t value = 0;
};

// Up to Panel::kMaxRows rows from one row of blocks, which it yields as a series of panels.
class PanelCursor {
 public:
  PanelCursor(const Pattern& pattern, int64_t stacked_row, int64_t row_in_block, int64_t rows)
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

// Sets `dots` for a panel of any width, using `partial`. False if the job was cancelled.
template <typename S, typename T>
bool DotsOfPanel(Panel panel, Rows<const S> a, Rows<const S> b, int64_t width, T* partial, T* dots,
                 Worker& worker) {
  const auto dots_of = SampledDots<S>().panel;
  const int64_t size = panel.rows * panel.cols;
  const int64_t first = std::min(width, kPanelWidth);
  dots_of(panel, a, b, first, dots);
  return worker.Continue((first + 1) * size + Panel::kMaxColumns) &&
         ForEachSlice(width - first, kPanelWidth, size, worker, [&](int64_t l, int64_t length) {
           dots_of(panel, a.From(0, first + l), b.From(0, first + l), length, partial);
           const Rows<T> sums = {dots, Panel::kMaxColumns};
           Elementwise<T>().map(Map::Function::kAdd, 0, sums, {partial, Panel::kMaxColumns},
                                panel.rows, panel.cols, sums);
         });
}

inline Segments StackedRows(const Pattern& pattern) {
  return {.count = pattern.members * pattern.rows, .offsets = pattern.offsets().data()};
}

// Prefetching costs a quarter of the time where it is not needed: when the dense operand, of
// `elements` elements, fits the L2 cache, or when columns come in runs that the hardware follows.
inline bool WorthPrefetching(const RowBatch& batch, double elements) {
  constexpr double kElementsInCache = 1 << 17;
  if (!batch.has_long_rows()) return elements > kElementsInCache;
  // Within a long row the processor looks ahead by itself, which covers a somewhat larger operand.
  const int32_t* sample = batch.columns + batch.entries() / 2 - 1;
  const bool in_runs = sample[2] - sample[0] == 2;
  return elements > 4 * kElementsInCache && !in_runs;
}

template <typename Kernel>
void WalkMember(const Pattern& pattern, int64_t member, RowRange range, int64_t width,
                Kernel& kernel, Worker& worker) {
  const int64_t capacity =
      pattern.block_size() > 1 ? 0 : std::min(RowBatch::kCapacity, kBatchElements / (width + 1));

  const int64_t* offsets = pattern.offsets().data();
  const int64_t top = range.first - range.first % pattern.rows;
  const auto whole_rows = [&](RowRange rows) {
    RowBatch batch = {rows.size(), offsets + rows.first,
                      pattern.columns().data() + offsets[rows.first]};
    batch.prefetch = WorthPrefetching(batch, 1.0 * pattern.cols * width);
    kernel.RunBatch(Place{member, rows.first - top, offsets[rows.first]}, batch);
  };
  const auto panels = [&](int64_t row) {
    ForEachSlice(pattern.block_rows, Panel::kMaxRows, 1, worker, [&](int64_t i, int64_t rows) {
      kernel.RunPanels(Place{member, (row - top) * pattern.block_rows + i},
                       PanelCursor(pattern, row, i, rows));
    });
  };
  ForEachBatch(StackedRows(pattern), range, capacity, whole_rows, panels);
}

// A job over `count` members, consecutive ones sharing each member of the pattern. Each range makes
// a Kernel(op, worker), and calls its RunBatch(Place, RowBatch) and RunPanels(Place, PanelCursor).
// `width` is the number of multiply-adds per value.
template <typename Kernel, typename Primitive>
Job WalkPattern(const Primitive& op, int64_t count, int64_t width) {
  constexpr double kNanosecondsPerValue = 1;
  constexpr double kNanosecondsPerTerm = 0.06;
  const Pattern& pattern = *op.pattern;
  const int64_t sharers = count / pattern.members;
  const int64_t units = sharers * UnitsOf(StackedRows(pattern));
  const auto run = [&op, &pattern, sharers, width](int64_t begin, int64_t end, Worker& worker) {
    Kernel kernel(op, worker);
    ForEachRowRange(StackedRows(pattern), begin, end, [&](int64_t sharer, RowRange range) {
      while (range.size() > 0) {
        const int64_t owner = range.first / pattern.rows;
        const RowRange part = {range.first, std::min(range.end, (owner + 1) * pattern.rows)};
        WalkMember(pattern, owner * sharers + sharer, part, width, kernel, worker);
        range.first = part.end;
      }
    });
  };
  return {units,
          (kNanosecondsPerValue + kNanosecondsPerTerm * width) * units * pattern.block_size(), run};
}

}  // namespace matlane::kernels::cpu

#endif  // MATLANE_KERNELS_CPU_PATTERN_WALK_H_
