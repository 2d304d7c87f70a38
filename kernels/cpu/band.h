// Finds the dense stretches of a pattern without blocks, such as a sliding window's.

#ifndef MATLANE_KERNELS_CPU_BAND_H_
#define MATLANE_KERNELS_CPU_BAND_H_

#include <algorithm>
#include <cstdint>

#include "kernels/cpu/row_ranges.h"
#include "kernels/cpu/simd/sparse_rows.h"
#include "kernels/pattern.h"

namespace matlane::kernels::cpu {

// A few consecutive rows whose entries come in long runs of consecutive columns, in nearly the same
// places. Column ids rise strictly, so two of them prove a run of any length: finding a band costs
// so little that nothing is kept between calls.
class Band {
 public:
  static constexpr int64_t kMaxRows = 16;

  // Becomes these rows. False if they are faster taken one by one.
  bool Find(const Pattern& pattern, RowRange rows);

 private:
  friend class BandCursor;
  static constexpr int64_t kMaxStretches = 128;

  // Holds the nth run of every row, which is empty if the row has fewer.
  struct Stretch {
    int32_t first;
    int32_t end;
    int32_t run_first[kMaxRows];
    int32_t run_end[kMaxRows];
  };

  const int64_t* offsets_;
  int64_t rows_;
  int64_t count_;
  Stretch stretches_[kMaxStretches];
};

// Yields a band as a series of panels.
class BandCursor {
 public:
  static constexpr bool kHasGaps = true;

  explicit BandCursor(const Band& band) : band_(band), next_column_(band.stretches_[0].first) {
    std::copy_n(band.offsets_, band.rows_, value_ends_);
  }

  int64_t rows() const { return band_.rows_; }
  Panel panel() const { return {rows(), cols_, columns_, spans_}; }

  // Moves to the next panel, if there is one. Leaves out the columns whose byte in `keep` is 0, so
  // the panel may be empty.
  bool Next(const uint8_t* keep = nullptr);

  // These copy between the pattern's values and a panel's, if no column was left out. Gaps read as
  // zeros.
  template <typename S>
  void Gather(const S* values, S* panel) const {
    for (int64_t i = 0; i < rows(); ++i, panel += Panel::kMaxColumns) {
      const Span span = spans_[i];
      if (span.size() < cols_) std::fill_n(panel, cols_, S());
      std::copy_n(values + value_ends_[i] - span.size(), span.size(), panel + span.first);
    }
  }
  template <typename S>
  void Scatter(const S* panel, S* values) const {
    for (int64_t i = 0; i < rows(); ++i, panel += Panel::kMaxColumns) {
      const Span span = spans_[i];
      std::copy_n(panel + span.first, span.size(), values + value_ends_[i] - span.size());
    }
  }

 private:
  void KeepColumns(const uint8_t* keep);

  const Band& band_;
  int64_t stretch_ = 0;
  int64_t next_column_;
  int64_t cols_ = 0;
  // Each row's first value after the panel.
  int64_t value_ends_[Band::kMaxRows];
  Span spans_[Band::kMaxRows];
  int64_t columns_[Panel::kMaxColumns];
};

}  // namespace matlane::kernels::cpu

#endif  // MATLANE_KERNELS_CPU_BAND_H_
