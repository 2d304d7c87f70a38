#ifndef MATLANE_KERNELS_CUDA_DEVICE_SOFTMAX_GRAD_CUH_
#define MATLANE_KERNELS_CUDA_DEVICE_SOFTMAX_GRAD_CUH_

#include "kernels/cuda/device/sum.cuh"

namespace matlane::kernels::cuda {

// The problem's x is the softmax's result. States merge as those of a plain sum do.
template <typename Real, int N>
struct SoftmaxGradRule : SumRule<Real, N> {
  using Values = Vector<Real, N>;
  static constexpr bool kReadsG = true;
  static constexpr bool kWritesEntries = true;

  static __device__ __forceinline__ void Add(Real& sum, const Values& x, const Values& g) {
#pragma unroll
    for (int i = 0; i < N; ++i) sum += x[i] * g[i];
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
