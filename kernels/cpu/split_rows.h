// Lets threads share the few rows of a pattern that hold a large part of its entries.

#ifndef MATLANE_KERNELS_CPU_SPLIT_ROWS_H_
#define MATLANE_KERNELS_CPU_SPLIT_ROWS_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "kernels/cpu/simd/types.h"
#include "kernels/pattern.h"

namespace matlane::kernels::cpu {

// Each slice of a row leaves a partial result, and whichever ends last merges them, in order. The
// cuts follow from the arguments alone, so the bits do not depend on which thread did what.
class SplitRows {
 public:
  static constexpr int64_t kShortestRow = 1 << 15;

  struct Slice {
    // Among the members' stacked rows.
    int64_t row;
    // Its entries.
    int64_t begin;
    int64_t end;
    // The row's slices.
    int64_t first;
    int64_t count;
  };

  // Splits nothing.
  SplitRows() = default;
  // For a job that goes over the pattern `passes` times, with partial results of so many doubles.
  SplitRows(const Pattern& pattern, int64_t passes, int64_t partial_size);

  // In the order of their entries.
  std::span<const Slice> slices() const { return slices_; }

  // From this slice's on. They start as zeros.
  Rows<double> PartialsFrom(int64_t pass, int64_t slice);

  // Says that a slice's partial result is written. True for the last of its row.
  bool Finish(int64_t pass, int64_t slice);

 private:
  int64_t passes_ = 0;
  int64_t partial_size_ = 0;
  std::vector<Slice> slices_;
  std::once_flag allocated_;
  std::vector<double> partials_;
  // At the index of each row's first slice.
  std::vector<std::atomic<int32_t>> finished_;
};

}  // namespace matlane::kernels::cpu

#endif  // MATLANE_KERNELS_CPU_SPLIT_ROWS_H_
