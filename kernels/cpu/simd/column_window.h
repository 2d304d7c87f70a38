// Collects a sparse row from a dense window of sums, and leaves the window all zeros.

#ifndef MATLANE_KERNELS_CPU_SIMD_COLUMN_WINDOW_H_
#define MATLANE_KERNELS_CPU_SIMD_COLUMN_WINDOW_H_

#include <cstdint>

namespace matlane::kernels::cpu {

// A window's width is a multiple of this.
inline constexpr int64_t kWindowStep = 64;

struct ColumnWindow {
  int64_t first_column;
  int64_t width;
  double* sums;
  // Not 0 where a sum has a term.
  uint8_t* marks;
};

// Each gives the number of entries. Those that write them do so in rising order of columns.
struct ColumnWindowKernels {
  // Reads and clears only the marks.
  int64_t (*count_marked)(const ColumnWindow& window);
  int64_t (*take_marked)(const ColumnWindow& window, int32_t* columns, double* sums);
  // The sums that are NaN or above `floor`, which is at least 0. It ignores the marks.
  int64_t (*take_above)(const ColumnWindow& window, double floor, int32_t* columns, double* sums);
};

const ColumnWindowKernels& ColumnWindows();

}  // namespace matlane::kernels::cpu

#endif  // MATLANE_KERNELS_CPU_SIMD_COLUMN_WINDOW_H_
