// Prefetches what a kernel will need next, a few lines at a time between its arithmetic.
//
// Asked for all at once, the lines would stall the core for as long as reading them does. The
// hardware's own prefetcher stops at the end of each page, and whenever the reads pause.

#ifndef MATLANE_KERNELS_CPU_SIMD_LOOKAHEAD_H_
#define MATLANE_KERNELS_CPU_SIMD_LOOKAHEAD_H_

#include "kernels/cpu/simd/types.h"

namespace matlane::kernels::cpu {

class Lookahead {
 public:
  // Queues `rows` runs of `cols` elements. There is room for two such matrices.
  void Add(Source from, int64_t rows, int64_t cols) {
    if (rows <= 0 || cols <= 0) return;
    assert(queued_.rows == 0);
    const int64_t size = SizeOf(from.dtype);
    const auto start = reinterpret_cast<uintptr_t>(from.data);
    Runs runs = {start, cols * size, from.stride * size, rows};
    if (from.stride == cols) runs = {start, rows * cols * size, 0, 1};
    fetches_ += runs.rows * (runs.bytes / kFetch + 1);
    queued_ = runs;
    if (runs_.rows == 0) NextRun();
  }

  // Sets a pace that gets through the queue in so many calls of Step().
  void SpreadOver(int64_t steps) {
    if (fetches_ > 0) pace_ = fetches_ <= steps ? 1 : fetches_ / (steps + 1) + 1;
  }

  __attribute__((always_inline)) void Step() {
    for (int64_t i = pace_; i > 0; --i) {
      // NOLINTBEGIN(performance-no-int-to-ptr): as a pointer, it could pass the array's end.
      __builtin_prefetch(reinterpret_cast<const void*>(at_), 0, 2);
      __builtin_prefetch(reinterpret_cast<const void*>(at_ + kLine), 0, 2);
      // NOLINTEND(performance-no-int-to-ptr)
      at_ += kFetch;
      if (at_ >= end_ && !NextRun()) return;
    }
  }

 private:
  static constexpr int64_t kLine = 64;
  static constexpr int64_t kFetch = 2 * kLine;

  struct Runs {
    uintptr_t start = 0;
    int64_t bytes = 0;
    int64_t stride = 0;
    int64_t rows = 0;
  };

  __attribute__((always_inline)) bool NextRun() {
    if (--runs_.rows > 0) {
      runs_.start += runs_.stride;
    } else if (queued_.rows > 0) {
      runs_.start = queued_.start;
      runs_.bytes = queued_.bytes;
      runs_.stride = queued_.stride;
      runs_.rows = queued_.rows;
      queued_.rows = 0;
    } else {
      pace_ = 0;
      return false;
    }
    at_ = runs_.start / kLine * kLine;
    end_ = runs_.start + runs_.bytes;
    return true;
  }

  int64_t pace_ = 0;
  uintptr_t at_ = 0;
  uintptr_t end_ = 0;
  // Those that at_ is in, and those that follow.
  Runs runs_;
  Runs queued_;
  int64_t fetches_ = 0;
};

}  // namespace matlane::kernels::cpu

#endif  // MATLANE_KERNELS_CPU_SIMD_LOOKAHEAD_H_
