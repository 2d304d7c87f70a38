// What the planner tells the kernels of attention along a graph, and of any sparse attention's
// backward pass. Pointers are as in problems.h, and null for what is absent.

#ifndef MATLANE_KERNELS_CUDA_DEVICE_EDGE_PROBLEM_H_
#define MATLANE_KERNELS_CUDA_DEVICE_EDGE_PROBLEM_H_

#include "kernels/cuda/device/launchers.h"

namespace matlane::kernels::cuda {

// The columns of a result that one lane sums.
inline constexpr int kColumnsPerLane = 4;

struct EdgeProblem {
  SparseRows rows;
  // The rows are keys, and the columns queries.
  bool by_keys;
  int64_t heads, cols, depth, value_depth;
  const void* q;
  const void* k;
  const void* v;
  const void* g;
  const uint8_t* key_keep;
  const int32_t* edge_ids;
  const void* weight;
  const void* bias;
  const void* edge_k;
  const void* edge_v;
  const int64_t* seed;
  bool additive, shared_bias;
  double scale, negative_slope, dropout;
  // What dropout multiplies the weights that it keeps by.
  double kept_factor;

  // The softmax kernel writes y, or with a g the statistics, which the gradient kernel reads.
  void* y;
  void* statistics;
  // The gradient kernel's two sums over edges: dq and dweight_parts, or dk and dv. The second is
  // over rows_per_part rows. A width is 0 if its sum is not wanted.
  void* first;
  void* second;
  int64_t first_width, second_width, rows_per_part;
  void* dbias;
  void* dedge_k;
  void* dedge_v;

  // Accumulators for the pieces' strands: as in AttentionProblem, or those of the two sums.
  void* partials;
  // A strand has `slices` teams of `lanes` threads.
  int64_t slices;
  int lanes;

  constexpr int64_t softmax_width() const { return g != nullptr ? 1 : value_depth; }
  constexpr int64_t parts() const { return CeilDiv(rows.partition.rows, rows_per_part); }
  // The strands of the pieces, and then those of the parts.
  constexpr int64_t gradient_strands() const {
    return rows.piece_strands() + parts() * rows.strands_per_unit();
  }
};

// The dtype is that of the operands.
Launcher<EdgeProblem> LaunchEdgeSoftmax, LaunchAttentionGrad, LaunchAttentionGradMerge;

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_DEVICE_EDGE_PROBLEM_H_
