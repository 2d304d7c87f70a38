#ifndef MATLANE_KERNELS_CUDA_DEVICE_GEMM_DOT_CUH_
#define MATLANE_KERNELS_CUDA_DEVICE_GEMM_DOT_CUH_

#include "kernels/cuda/device/gemm_epilogue.cuh"
#include "kernels/cuda/device/long_sums.cuh"

namespace matlane::kernels::cuda {

// A team per element of y, with its lanes along k: for products too small or thin to fill a tile.
template <typename Sum>
struct GemmDotKernel {
  static __device__ __forceinline__ void Run(const GemmProblem& p, int64_t block) {
    const Team team(block, p.lanes);
    const Position at = PositionOf(p, team.index);
    if (at.member >= p.count) return;
    Sum sum = 0;
    Sum total = 0;
    CarryCounter carry;
#pragma unroll 1
    for (int64_t l = team.lane; l < p.k; l += team.lanes) {
      sum += (ElementOf<Sum>(p.a, {at.member, at.row, l}) - static_cast<Sum>(p.offset_a)) *
             (ElementOf<Sum>(p.b, {at.member, l, at.col}) - static_cast<Sum>(p.offset_b));
      if (carry.Due()) Carry(sum, total);
    }
    sum = team.Sum(total + sum);
    if (team.lane == 0) FinishGemm(p, at, sum);
  }
};

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_DEVICE_GEMM_DOT_CUH_
