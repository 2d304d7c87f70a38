#ifndef MATLANE_KERNELS_CUDA_DEVICE_RUNNING_SOFTMAX_CUH_
#define MATLANE_KERNELS_CUDA_DEVICE_RUNNING_SOFTMAX_CUH_

#include <cuda_runtime.h>

#include <cmath>

#include "kernels/cuda/device/problems.h"

namespace matlane::kernels::cuda {

// The denominator of a softmax, gathered in one pass: sum is that of exp(x - max) so far. NaN and
// +inf turn the sum to NaN, and it stays 0 while there is only -inf.
template <typename Real>
struct RunningSoftmax {
  __device__ __forceinline__ Real Weight(Real x) const {
    return std::exp(x - (max == -INFINITY ? 0 : max));
  }

  // Lifts max to at least `candidate`. Returns the factor by which earlier weights shrink.
  __device__ __forceinline__ Real Raise(Real candidate) {
    const Real before = max;
    max = std::fmax(max, candidate);
    const Real shrink = Weight(before);
    sum *= shrink;
    return shrink;
  }

  // Writes max, sum and a third number as one row of an array.
  __device__ __forceinline__ void StoreWith(Real third, void* array, int64_t row) const {
    Real* to = static_cast<Real*>(array) + row * kAttentionStatistics;
    to[0] = max;
    to[1] = sum;
    to[2] = third;
  }

  Real max = -INFINITY;
  Real sum = 0;
};

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_DEVICE_RUNNING_SOFTMAX_CUH_
