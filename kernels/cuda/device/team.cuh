#ifndef MATLANE_KERNELS_CUDA_DEVICE_TEAM_CUH_
#define MATLANE_KERNELS_CUDA_DEVICE_TEAM_CUH_

#include <cuda_runtime.h>

#include <cmath>

#include "kernels/cuda/device/problems.h"

namespace matlane::kernels::cuda {

// This thread's number within its problem.
__device__ __forceinline__ int64_t ThreadIndex(int64_t block) {
  return block * kBlockThreads + threadIdx.x;
}

// Neighbouring lanes of a warp that share one row, so that short rows go several to a warp. Teams
// may diverge from each other, but a team's lanes must reach each reduction together.
struct Team {
  // `team_lanes` is a power of two, up to a warp.
  __device__ __forceinline__ Team(int64_t block, int team_lanes)
      : lanes(team_lanes),
        lane(static_cast<int>(threadIdx.x) & (team_lanes - 1)),
        mask(~0U >> (kWarpLanes - team_lanes) << (threadIdx.x % kWarpLanes - lane)) {
    index = ThreadIndex(block) >> __popc(team_lanes - 1);
  }

  // Every lane gets the same bits.
  template <typename Value>
  __device__ __forceinline__ Value Sum(Value value) const {
    for (int step = lanes / 2; step > 0; step /= 2) value += __shfl_xor_sync(mask, value, step);
    return value;
  }

  // Ignores NaN.
  template <typename Real>
  __device__ __forceinline__ Real Max(Real value) const {
    for (int step = lanes / 2; step > 0; step /= 2) {
      value = std::fmax(value, __shfl_xor_sync(mask, value, step));
    }
    return value;
  }

  int64_t index;
  int lanes;
  int lane;
  unsigned mask;
};

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_DEVICE_TEAM_CUH_
