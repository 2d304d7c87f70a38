#ifndef MATLANE_KERNELS_CUDA_DEVICE_SUM_CUH_
#define MATLANE_KERNELS_CUDA_DEVICE_SUM_CUH_

#include "kernels/cuda/device/segments.cuh"

namespace matlane::kernels::cuda {

template <typename Real, int N>
struct SumRule {
  using State = Real;
  using Values = Vector<Real, N>;
  static constexpr float kPadding = 0;
  static constexpr bool kReadsG = false;
  static constexpr bool kWritesEntries = false;

  static __device__ __forceinline__ void Add(Real& sum, const Values& x, const Values& /*g*/) {
#pragma unroll
    for (int i = 0; i < N; ++i) sum += x[i];
  }

  static __device__ __forceinline__ void Merge(Real& sum, Real other) { sum += other; }

  static __device__ __forceinline__ void MergeLanes(const Team& team, Real& sum) {
    sum = team.Sum(sum);
  }

  static __device__ __forceinline__ Real Result(Real sum) { return sum; }
};

template <typename T>
struct SumKernel : SegmentKernel<T, SumRule<Accumulator<T>, kVectorSize<T>>> {};

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_DEVICE_SUM_CUH_
