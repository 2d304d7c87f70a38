#ifndef MATLANE_KERNELS_CUDA_DEVICE_INDEX_CHECK_CUH_
#define MATLANE_KERNELS_CUDA_DEVICE_INDEX_CHECK_CUH_

#include "kernels/cuda/device/elements.cuh"
#include "kernels/cuda/device/reduce_problems.h"
#include "kernels/cuda/device/team.cuh"

namespace matlane::kernels::cuda {

struct IndexCheckKernel {
  static __device__ __forceinline__ void Run(const IndexCheckProblem& p, int64_t block) {
    const Team team(block, kWarpLanes);
    if (team.index >= p.warps()) return;
    int64_t first = kTooLarge;
    const auto lower_to = [&](int64_t position) { first = position < first ? position : first; };
#pragma unroll 1
    for (int64_t i = team.index * kWarpLanes + team.lane; i < p.count;
         i += p.warps() * kWarpLanes) {
      const int64_t position = p.positions != nullptr ? Read(p.positions + i) : i;
      const int64_t index = Read(p.indices + position);
      if (index < -p.rows || index >= p.rows) lower_to(position);
    }
    for (int step = kWarpLanes / 2; step > 0; step /= 2) {
      lower_to(__shfl_xor_sync(team.mask, first, step));
    }
    if (team.lane != 0) return;
    const bool found = first != kTooLarge;
    if (p.warps() > 1) {
      p.y[team.index] = found ? first : 0;
    } else {
      p.y[0] = found ? first : -1;
      p.y[1] = found ? Read(p.indices + first) : -1;
    }
  }
};

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_DEVICE_INDEX_CHECK_CUH_
