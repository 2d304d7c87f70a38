// What the planner tells dense attention's kernels, under the rules of problems.h.

#ifndef MATLANE_KERNELS_CUDA_DEVICE_DENSE_ATTENTION_PROBLEM_H_
#define MATLANE_KERNELS_CUDA_DEVICE_DENSE_ATTENTION_PROBLEM_H_

#include <cstdint>

#include "kernels/attention_band.h"
#include "kernels/cuda/device/launchers.h"

namespace matlane::kernels::cuda {

// A block has so many tokens of one head, and takes the other side's as many at a time.
inline constexpr int kAttentionTile = 32;
// The columns of a result that a block computes. Each slice computes the scores again.
inline constexpr int kAttentionSlice = 64;

// The forward pass, and either backward one. Results that are not wanted are null.
struct DenseAttentionProblem {
  // Queries or keys: their matrix in the scores, and the one in the weights' gradients.
  struct Side {
    int64_t tokens, heads;
    // q and g, or k and v.
    Matrix factors, values;
    int64_t bias_stride;
  };
  // The side that the blocks share out, and the side that each walks over.
  Side own, other;
  // From the own tokens to the others.
  AttentionBand band;
  int64_t depth, value_depth;
  // Query heads for each head of keys.
  int64_t group;
  double scale;
  int64_t sequences;
  const int64_t* offsets;
  const void* bias;
  DType bias_dtype;
  int64_t bias_member_stride, bias_head_stride;
  // y or dv, and dq or dk, with their numbers of slices.
  void* values_out;
  void* factors_out;
  int64_t value_slices, factor_slices;
  void* statistics;
  void* dscores;

  constexpr int64_t tiles() const { return (own.tokens + kAttentionTile - 1) / kAttentionTile; }
  constexpr int64_t slices() const { return std::max<int64_t>(value_slices + factor_slices, 1); }
};

// The dtype is that of the arithmetic: float64 or float32.
Launcher<DenseAttentionProblem> LaunchDenseAttention, LaunchDenseAttentionQueries,
    LaunchDenseAttentionKeys;

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_DEVICE_DENSE_ATTENTION_PROBLEM_H_
