// The parts of dense attention, on matrices that have a token in each lane.
//
// Such a matrix is contiguous [rows, width], and its width is a whole number of vectors. With the
// queries in the lanes, k and v are read as they lie, whatever their depth, and a softmax never
// crosses lanes.
//
// A pair whose score is -inf is excluded. A weight of -0 marks that, since exp gives only +0.

#ifndef MATLANE_KERNELS_CPU_SIMD_ATTENTION_LANES_H_
#define MATLANE_KERNELS_CPU_SIMD_ATTENTION_LANES_H_

#include "kernels/cpu/simd/lookahead.h"
#include "kernels/cpu/simd/types.h"

namespace matlane::kernels::cpu {

// y [rows, width] = alpha * a b + beta * y, with b [depth, width].
template <typename T>
struct LaneProduct {
  int64_t rows = 0;
  int64_t depth = 0;
  int64_t width = 0;
  const T* a = nullptr;
  int64_t a_row_stride = 0;
  int64_t a_depth_stride = 0;
  const T* b = nullptr;
  T* y = nullptr;
  T alpha = 1;
  // One for each lane. If it is null, y is not read.
  const T* beta = nullptr;
  // Leaves out the terms where b is -0, whatever a holds. It is slower, and otherwise the same.
  bool skips_excluded = false;
};

// Row i may meet the lanes from first + i up to end + i, among the first `tokens`.
struct LaneBand {
  int64_t first = 0;
  int64_t end = 0;
  int64_t tokens = 0;
};

enum class BiasKind { kNone, kKeeps, kAdds };

// See QueryStatistic. Each points to an element for each lane; or, `by_row`, to the first row's, in
// an array [rows, kQueryStatistics].
template <typename T>
struct LaneStatistics {
  const T* highest = nullptr;
  const T* inverse_total = nullptr;
  const T* mean_dot = nullptr;
  bool by_row = false;
};

template <typename T>
struct AttentionLaneKernels {
  int64_t vector_size;
  // Works through `ahead` meanwhile.
  void (*multiply)(const LaneProduct<T>& product, Lookahead& ahead);
  // Turns a bias into addends, with -inf for each pair that it or the band excludes. False if that
  // is all of them.
  bool (*make_mask)(BiasKind kind, LaneBand band, int64_t rows, int64_t width, T* bias);
  // Where the mask is -inf, so is the result.
  void (*add_mask)(const T* mask, int64_t count, T* scores);
  // Lifts each lane's `highest` to its scores, and gives the factor by which earlier weights
  // shrink.
  void (*raise)(const T* scores, int64_t rows, int64_t width, T* highest, T* shrink);
  // Turns scores into exp(score - highest), and totals into totals * shrink + their sum.
  void (*weigh)(T* scores, int64_t rows, int64_t width, const T* highest, const T* shrink,
                bool marks_excluded, T* totals);
  // The same, but it leaves the scores alone, and a second row of totals adds up weight * dot.
  void (*weigh_dots)(const T* scores, const T* dots, int64_t rows, int64_t width, const T* highest,
                     const T* shrink, T* totals);
  // Turns scores into weights, and the weights' gradients into the scores'. Both mark the excluded.
  void (*differentiate)(LaneStatistics<T> statistics, int64_t rows, int64_t width, T* scores,
                        T* gradients);
  // Multiplies each lane by its factor. False if any result is infinite or NaN.
  bool (*scale)(const T* factors, int64_t rows, int64_t width, T* y);
};

const PerArithmeticType<AttentionLaneKernels>& AllAttentionLaneKernels();

template <typename T>
const AttentionLaneKernels<T>& AttentionLanes() {
  return std::get<AttentionLaneKernels<T>>(AllAttentionLaneKernels());
}

}  // namespace matlane::kernels::cpu

#endif  // MATLANE_KERNELS_CPU_SIMD_ATTENTION_LANES_H_
