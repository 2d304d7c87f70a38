// What the planner tells Spgemm's kernels, and its way into them.

#ifndef MATLANE_KERNELS_CUDA_DEVICE_SPGEMM_PROBLEM_H_
#define MATLANE_KERNELS_CUDA_DEVICE_SPGEMM_PROBLEM_H_

#include <cstdint>

#include "kernels/cuda/device/launchers.h"
#include "kernels/ranking.h"

namespace matlane::kernels::cuda {

// The sums that a block holds at once.
inline constexpr int kSpgemmSlots = 1024;

struct SpgemmOperand {
  const int64_t* offsets;
  const int32_t* columns;
  const void* values;
  // From one member's offsets to the next's. 0 if there is only one.
  int64_t member_stride;
};

// An output that its mode does not write is null.
struct SpgemmProblem {
  SpgemmOperand a, b, sampled;
  int64_t member_rows, cols;
  DType dtype;
  int element_bytes;
  Ranking ranking;
  double alpha;
  const int64_t* offsets;
  int64_t* counts;
  int32_t* columns;
  void* values;

  // For the sampling kernel, which has a team of `lanes` threads for each output.
  int64_t sampled_lines, sampled_entries, outputs;
  int lanes;
  bool dots;
};

// The dtype is that of the arithmetic, which is always float64.
Launcher<SpgemmProblem> LaunchSpgemmRows, LaunchSpgemmSample;

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_DEVICE_SPGEMM_PROBLEM_H_
