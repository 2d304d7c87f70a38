// What the jobs of single products and of stacks share in their work on a tile.

#ifndef MATLANE_KERNELS_CPU_GEMM_STEPS_H_
#define MATLANE_KERNELS_CPU_GEMM_STEPS_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "base/allocator.h"
#include "kernels/cpu/gemm_epilogue.h"
#include "kernels/cpu/gemm_panels.h"
#include "kernels/cpu/gemm_tile.h"
#include "kernels/cpu/gemm_tiling.h"
#include "kernels/cpu/long_sums.h"

namespace matlane::kernels::cpu {

template <typename T>
struct GemmScratch {
  static constexpr int64_t kStackedBytes = 1 << 20;

  union {
    TileScratch<T> tile;
    PanelScratch<T> panels;
  };
  T sums[kTileElements];
  std::byte stacked_a[kStackedBytes];
  double totals[kTileElements];
};

// The shortest runs that a tile's kernels sum before they add to its sums have kLinesAtOnce terms.
inline constexpr int64_t kDeepestPart = kLongestChain * kLinesAtOnce;

// Multiply, from the packed b if that is faster. The tile is at most kDeepestPart deep.
template <typename T>
bool MultiplyPart(const Tile<T>& tile, const Tile<T>* next, GemmScratch<T>& scratch,
                  Worker& worker) {
  return SuitsPanels(tile) ? MultiplyPanels(tile, next, scratch.panels, worker)
                           : Multiply(tile, next, scratch.tile, worker);
}

// Sets `whole.sums` by calls of multiply(part, its first term), for parts of the depth that are at
// most `step` long. It is left to them to set the part's a. False if one of them is.
template <typename T, typename Callback>
bool MultiplyInParts(const Tile<T>& whole, int64_t step, GemmScratch<T>& scratch,
                     Callback multiply) {
  LongSums<T> long_sums(whole.sums, whole.rows, whole.cols, scratch.totals);
  Tile<T> part = whole;
  part.rounded = {};
  for (int64_t first = 0; first < whole.depth; first += step) {
    part.depth = std::min(step, whole.depth - first);
    part.b = whole.b.From(0, first);
    part.panels = whole.panels.From(0, first);
    part.accumulate = first > 0;
    if (std::is_floating_point_v<T>) long_sums.MakeRoomFor(CeilDiv(part.depth, kLinesAtOnce));
    if (!multiply(part, first)) return false;
  }
  long_sums.Finish();
  return true;
}

// A tile of a wide result lies in several huge pages, whose first faults together would hold off a
// pause for longer than the arithmetic does. False if the job was cancelled.
inline bool FaultIn(const Sink& y, int64_t rows, Worker& worker) {
  const int64_t stride = y.stride * SizeOf(y.dtype);
  if (rows == 1 || rows * stride <= int64_t{kHugePage}) return true;
  return ForEachSlice(rows, CeilDiv(kHugePage, stride), y.stride, worker,
                      [&](int64_t row, int64_t) { *static_cast<char*>(y.From(row).data) = 0; });
}

// An activation over a whole tile can take milliseconds. False if the job was cancelled.
template <typename T>
bool FinishInSlices(const GemmGroup& g, const Region& region, Rows<T> sums, Worker& worker) {
  constexpr int64_t kSlice = 1 << 15;
  if (region.rows * region.cols <= kSlice) {
    Finish(g, region, sums);
    return worker.Continue(region.rows * region.cols);
  }
  for (int64_t j = 0; j < region.cols; j += kSlice) {
    const int64_t cols = std::min(kSlice, region.cols - j);
    if (!ForEachSlice(region.rows, kSlice / cols, cols, worker, [&](int64_t i, int64_t rows) {
          Finish(g, {region.member, region.row + i, region.col + j, rows, cols}, sums.From(i, j));
        })) {
      return false;
    }
  }
  return true;
}

}  // namespace matlane::kernels::cpu

#endif  // MATLANE_KERNELS_CPU_GEMM_STEPS_H_
