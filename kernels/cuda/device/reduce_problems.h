// What the planner tells the kernels of Reduce, and the one that checks a Gather's indices.
//
// Each works in levels. A level leaves a shorter array of the same kind as it reads, and is a
// launch of its own, so no threads need to agree on anything and the bits are the same every time.

#ifndef MATLANE_KERNELS_CUDA_DEVICE_REDUCE_PROBLEMS_H_
#define MATLANE_KERNELS_CUDA_DEVICE_REDUCE_PROBLEMS_H_

#include "kernels/cuda/device/launchers.h"
#include "kernels/ranking.h"

namespace matlane::kernels::cuda {

// The most loads that one thread makes in a level.
inline constexpr int kLoadsPerThread = 32;
// The elements that a block sorts in shared memory.
inline constexpr int kSortedPerBlock = 1024;

// The arrays of one level.
struct Level {
  DType dtype;
  const void* x;
  // Where each element of x was at first. Null in the first level.
  const int64_t* x_indices;
  void* y;
  // Null if they are not wanted.
  int64_t* y_indices;
  Ranking ranking;
};

// From x [outer, length, inner] to y [outer, parts, inner]. The parts of a column are interleaved,
// so that neighbouring threads read neighbouring elements however few the columns are.
struct ReduceProblem {
  Level level;
  int64_t outer, length, inner, parts;
  // The threads that share a part. Several only if inner is 1.
  int lanes;
  // inner is 1, and every row starts at a whole vector.
  bool vectorized;
  // For a sum.
  DType y_dtype;
  double scale;

  constexpr int64_t teams() const { return outer * parts * inner; }
};

// Cuts each row of x [rows, length] into spans, and keeps the best `keep` of each in order, or all
// of a last one that has fewer. The tile kernel needs a span that is a power of two, up to
// kSortedPerBlock. The merge kernel needs each half of a span in order already.
struct SelectProblem {
  Level level;
  int64_t rows, length, span, keep;

  constexpr int64_t spans() const { return CeilDiv(length, span); }
  // The length of y's rows.
  constexpr int64_t kept() const {
    return length / span * keep + (length % span < keep ? length % span : keep);
  }
};

// A warp takes kWarpLanes * kLoadsPerThread positions, and writes the first at which the index is
// out of range, or else 0.
struct IndexCheckProblem {
  const int64_t* indices;
  int64_t rows;
  // `count` positions; or null, for all up to that.
  const int64_t* positions;
  int64_t count;
  // A position for each warp. If there is only one warp, it is the Gather's `fault` instead.
  int64_t* y;

  constexpr int64_t warps() const { return CeilDiv(count, kWarpLanes * kLoadsPerThread); }
};

// The dtype is that of the arithmetic: float64, float32 or int64.
Launcher<ReduceProblem> LaunchSum;
// The dtype plays no part.
Launcher<ReduceProblem> LaunchExtreme;
Launcher<SelectProblem> LaunchTopKTiles, LaunchTopKMerge;
Launcher<IndexCheckProblem> LaunchIndexCheck;

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_DEVICE_REDUCE_PROBLEMS_H_
