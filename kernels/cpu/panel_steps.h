// What Sddmm, Spmm and Attention share in their work on batches and panels.

#ifndef MATLANE_KERNELS_CPU_PANEL_STEPS_H_
#define MATLANE_KERNELS_CPU_PANEL_STEPS_H_

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <utility>

#include "kernels/cpu/job.h"
#include "kernels/cpu/long_sums.h"
#include "kernels/cpu/place.h"
#include "kernels/cpu/simd/convert.h"
#include "kernels/cpu/simd/elementwise.h"
#include "kernels/cpu/simd/lookahead.h"
#include "kernels/cpu/simd/panels.h"
#include "kernels/cpu/simd/sampled_dots.h"

namespace matlane::kernels::cpu {

inline constexpr int64_t kPanelElements = Panel::kMaxRows * Panel::kMaxColumns;
// Panels take wider dense rows in slices.
inline constexpr int64_t kPanelWidth = 512;

// The dense rows of a panel's columns.
template <typename T>
struct PanelColumns {
  // Up to kPanelWidth elements of each, where they lie or else widened.
  template <typename S>
  const T* const* Of(Panel panel, Rows<const S> b, int64_t width) {
    for (int64_t j = 0; j < panel.cols; ++j) {
      if constexpr (std::is_same_v<S, T>) {
        rows[j] = b[panel.columns[j]];
      } else {
        rows[j] = ReadAs({b[panel.columns[j]], kDTypeOf<S>}, width, widened + j * width);
      }
    }
    return rows;
  }

  const T* rows[Panel::kMaxColumns];
  T widened[Panel::kMaxColumns * kPanelWidth];
};

template <typename T>
struct PanelDotScratch {
  // Rows of a are copied here. They then start at cache lines, and evict no others.
  alignas(64) T rows[Panel::kMaxRows * (kPanelWidth + kPadding)];
  PanelColumns<T> columns;
  T partial[kPanelElements];
  double totals[kPanelElements];
};

// Has the first panel of a group request what the next group will need: its rows of `own`, and
// the rows of `shared` that it adds. A panel goes across them in an order that the hardware does
// not follow.
class NextGroup {
 public:
  template <typename S>
  NextGroup(const Place& place, Source own, Rows<const S> shared, int64_t width) {
    pending_ = place.next_rows.size() > 0 && width <= kPanelWidth;
    if (!pending_) return;
    lookahead_.Add(own.From(place.next_rows.first), place.next_rows.size(), width);
    lookahead_.Add({shared[place.new_columns.first], kDTypeOf<S>, shared.stride},
                   place.new_columns.size(), width);
  }

  Panel RequestedBy(Panel panel) {
    if (std::exchange(pending_, false)) panel.lookahead = &lookahead_;
    return panel;
  }

 private:
  bool pending_ = false;
  Lookahead lookahead_;
};

// Sets `dots` for a batch of any width. It and `spare` are padded, with an element per entry.
template <typename S, typename T>
void DotsOfBatch(RowBatch batch, Rows<const S> a, Rows<const S> b, int64_t width, T* spare,
                 T* dots) {
  // Each lane of a vector has a chain of its own, and no batch is wide enough for many slices.
  constexpr int64_t kSlice = 4 * kLongestChain;
  SampledDots<S>().batch(batch, a, b, std::min(width, kSlice), dots);
  for (int64_t l = kSlice; l < width; l += kSlice) {
    SampledDots<S>().batch(batch, a.From(0, l), b.From(0, l), std::min(width - l, kSlice), spare);
    Elementwise<T>().scale_add(1, dots, 1, spare, batch.entries(), dots);
  }
}

// The dots, of any width, of a place's rows of a with the columns of one panel after another.
template <typename S, typename T = Arithmetic<S>>
class PanelDots {
 public:
  PanelDots(Place place, Rows<const S> a, Rows<const S> b, int64_t width,
            PanelDotScratch<T>& scratch, Worker& worker)
      : place_(place),
        a_(a),
        b_(b),
        width_(width),
        scratch_(scratch),
        worker_(worker),
        next_(place, {a.data, kDTypeOf<S>, a.stride}, b, width) {}

  // What gaps get is unspecified. False if the job was cancelled.
  bool Compute(Panel panel, T* dots) {
    const int64_t size = panel.rows * panel.cols;
    const int64_t first = std::min(width_, kPanelWidth);
    ComputeSlice(panel, 0, first, dots);
    if (!worker_.Continue((first + 1) * size + Panel::kMaxColumns)) return false;
    const Rows<T> sums = {dots, Panel::kMaxColumns};
    LongSums<T> long_sums(sums, panel.rows, panel.cols, scratch_.totals);
    const bool done =
        ForEachSlice(width_ - first, kPanelWidth, size, worker_, [&](int64_t l, int64_t length) {
          ComputeSlice(panel, first + l, length, scratch_.partial);
          long_sums.MakeRoomFor(1);
          Elementwise<T>().map(MapFunction::kAdd, 0, sums, {scratch_.partial, Panel::kMaxColumns},
                               panel.rows, panel.cols, sums);
        });
    long_sums.Finish();
    return done;
  }

 private:
  void ComputeSlice(Panel panel, int64_t l, int64_t length, T* dots) {
    // An odd number of lines.
    const Rows<T> left = {scratch_.rows, (CeilDiv(length, kPadding) | 1) * kPadding};
    for (int64_t i = 0; copied_ != l && i < panel.rows; ++i) {
      const S* const row = a_[place_.Row(i)] + l;
      if constexpr (std::is_same_v<S, T>) {
        std::copy_n(row, length, left[i]);
      } else {
        ReadAs({row, kDTypeOf<S>}, length, left[i]);
      }
    }
    copied_ = l;
    Panels<T>().dots(next_.RequestedBy(panel), left,
                     scratch_.columns.Of(panel, b_.From(0, l), length), length, dots);
  }

  const Place place_;
  const Rows<const S> a_;
  const Rows<const S> b_;
  const int64_t width_;
  PanelDotScratch<T>& scratch_;
  Worker& worker_;
  NextGroup next_;
  // The start of the slice of a that is in the scratch.
  int64_t copied_ = -1;
};

template <typename T>
void SetToZero(Rows<T> sums, int64_t rows, int64_t cols) {
  if (sums.stride == cols) return std::fill(sums[0], sums[rows], 0);
  for (int64_t i = 0; i < rows; ++i) std::fill_n(sums[i], cols, 0);
}

// Whether sums of weighted rows are right although gaps took part with a weight of 0. They are,
// unless a gap met NaN or infinity, which shows in the sums.
template <typename Cursor, typename T>
bool GapsDidNoHarm(const Cursor& cursor, Rows<T> sums, int64_t cols) {
  if (!Cursor::kHasGaps) return true;
  if (sums.stride == cols)
    return std::isfinite(Elementwise<T>().sum(sums.data, cursor.rows() * cols));
  for (int64_t i = 0; i < cursor.rows(); ++i) {
    if (!std::isfinite(Elementwise<T>().sum(sums[i], cols))) return false;
  }
  return true;
}

}  // namespace matlane::kernels::cpu

#endif  // MATLANE_KERNELS_CPU_PANEL_STEPS_H_
