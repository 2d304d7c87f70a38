// What Sddmm, Spmm and Attention share in their work on batches and panels.

#ifndef MATLANE_KERNELS_CPU_PANEL_STEPS_H_
#define MATLANE_KERNELS_CPU_PANEL_STEPS_H_

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "kernels/cpu/job.h"
#include "kernels/cpu/long_sums.h"
#include "kernels/cpu/simd/convert.h"
#include "kernels/cpu/simd/elementwise.h"
#include "kernels/cpu/simd/sampled_dots.h"

namespace matlane::kernels::cpu {

inline constexpr int64_t kPanelElements = Panel::kMaxRows * Panel::kMaxColumns;
// Panels take wider dense rows in slices.
inline constexpr int64_t kPanelWidth = 512;

template <typename T>
struct PanelDotScratch {
  // Rows of a are copied here, since at many strides they would evict each other from the cache.
  T rows[Panel::kMaxRows * kPanelWidth];
  T partial[kPanelElements];
  double totals[kPanelElements];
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

// Sets `dots` for a panel of any width. False if the job was cancelled.
template <typename S, typename T>
bool DotsOfPanel(Panel panel, Rows<const S> a, Rows<const S> b, int64_t width,
                 PanelDotScratch<T>& scratch, T* dots, Worker& worker) {
  const auto dots_of_slice = [&](int64_t l, int64_t length, T* y) {
    const Source slice = {a.data + l, kDTypeOf<S>, a.stride};
    const T* left = scratch.rows;
    if (a.stride == length) {
      left = ReadAs(slice, panel.rows, length, scratch.rows).data;
    } else {
      Converters<T>().widen(slice, panel.rows, length, 0, {scratch.rows, length});
    }
    SampledDots<S>().panel(panel, left, b.From(0, l), length, y);
  };
  const int64_t size = panel.rows * panel.cols;
  const int64_t first = std::min(width, kPanelWidth);
  dots_of_slice(0, first, dots);
  if (!worker.Continue((first + 1) * size + Panel::kMaxColumns)) return false;
  const Rows<T> sums = {dots, Panel::kMaxColumns};
  LongSums<T> long_sums(sums, panel.rows, panel.cols, scratch.totals);
  const bool done =
      ForEachSlice(width - first, kPanelWidth, size, worker, [&](int64_t l, int64_t length) {
        dots_of_slice(first + l, length, scratch.partial);
        long_sums.MakeRoomFor(1);
        Elementwise<T>().map(MapFunction::kAdd, 0, sums, {scratch.partial, Panel::kMaxColumns},
                             panel.rows, panel.cols, sums);
      });
  long_sums.Finish();
  return done;
}

// Whether sums of weighted rows are right although gaps took part with a weight of 0. They are,
// unless a gap met NaN or infinity, which shows in the sums.
template <typename Cursor, typename T>
bool GapsDidNoHarm(const Cursor& cursor, Rows<T> sums, int64_t cols) {
  for (int64_t i = 0; Cursor::kHasGaps && i < cursor.rows(); ++i) {
    if (!std::isfinite(Elementwise<T>().sum(sums[i], cols))) return false;
  }
  return true;
}

}  // namespace matlane::kernels::cpu

#endif  // MATLANE_KERNELS_CPU_PANEL_STEPS_H_
