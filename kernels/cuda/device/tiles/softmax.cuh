// Softmax over a walk of tiles.

#ifndef MATLANE_KERNELS_CUDA_DEVICE_TILES_SOFTMAX_CUH_
#define MATLANE_KERNELS_CUDA_DEVICE_TILES_SOFTMAX_CUH_

#include "kernels/cuda/device/tiles/weighted_sums.cuh"

namespace matlane::kernels::cuda {

__device__ __forceinline__ float FastExp(float x) { return FastExp2(x * 1.44269504088896341F); }

// Makes -inf of the scores outside `masks`, whatever they were.
__device__ __forceinline__ void Exclude(const PairMasks& masks, Pairs& scores) {
  if ((masks.bits[0] & masks.bits[1]) == ~0U) return;
  ForEachPair([&](int row, int i) {
    if (!masks.Has(row, i)) scores(row, i) = -INFINITY;
  });
}

// RunningSoftmax, for a lane's two rows.
struct TileSoftmax {
  // Turns scores into `unit` times their weights against the highest so far. Returns the factors by
  // which earlier weights shrink.
  __device__ __forceinline__ RowValues Weigh(Pairs& scores, float unit) {
    RowValues shrink;
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      float max = highest[row];
#pragma unroll
      for (int i = 0; i < Pairs::kCount; ++i) max = std::fmax(max, scores(row, i));
      max = RowMax(max);
      const float base = max == -INFINITY ? 0 : max;
      shrink[row] = FastExp(highest[row] - base);
      highest[row] = max;
      float sum = 0;
#pragma unroll
      for (int i = 0; i < Pairs::kCount; ++i) {
        sum += scores(row, i) = FastExp(scores(row, i) - base) * unit;
      }
      totals[row] = std::fma(totals[row], shrink[row], sum);
    }
    return shrink;
  }

  RowValues highest = {-INFINITY, -INFINITY};
  // Of this lane's weights.
  RowValues totals = {};
};

// A tile's keys and values, or its queries and their results' gradients.
struct AttentionStage {
  TokenPanel factors;
  TokenPanel values;
};

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_DEVICE_TILES_SOFTMAX_CUH_
