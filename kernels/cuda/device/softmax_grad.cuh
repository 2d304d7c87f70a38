#ifndef MATLANE_KERNELS_CUDA_DEVICE_SOFTMAX_GRAD_CUH_
#define MATLANE_KERNELS_CUDA_DEVICE_SOFTMAX_GRAD_CUH_

#include "kernels/cuda/device/segments.cuh"

namespace matlane::kernels::cuda {

// The problem's x is the softmax's result.
template <typename Real, int N>
struct SoftmaxGradRule {
  using State = Real;
  using Values = Vector<Real, N>;
  static constexpr float kPadding = 0;
  static constexpr bool kReadsG = true;

  static __device__ __forceinline__ void Add(Real& sum, const Values& x, const Values& g) {
#pragma unroll
    for (int i = 0; i < N; ++i) sum += x[i] * g[i];
  }

  static __device__ __forceinline__ void Merge(Real& sum, Real other) { sum += other; }

  static __device__ __forceinline__ void MergeLanes(const Team& team, Real& sum) {
    sum = team.Sum(sum);
  }

  static __device__ __forceinline__ Values Result(Real sum, Values x, const Values& g) {
#pragma unroll
    for (int i = 0; i < N; ++i) x[i] *= g[i] - sum;
    return x;
  }
};

template <typename T>
struct SoftmaxGradKernel : SegmentKernel<T, SoftmaxGradRule<Accumulator<T>, kVectorSize<T>>> {};

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_DEVICE_SOFTMAX_GRAD_CUH_
