#ifndef MATLANE_KERNELS_CUDA_DEVICE_ATTENTION_REACH_CUH_
#define MATLANE_KERNELS_CUDA_DEVICE_ATTENTION_REACH_CUH_

#include "kernels/cuda/device/dense_attention_problem.h"
#include "kernels/cuda/device/elements.cuh"

namespace matlane::kernels::cuda {

// The other tokens that one of the own side's may meet.
__device__ __forceinline__ TokenRange ReachOf(const DenseAttentionProblem& p, int64_t token) {
  TokenRange sequence = {0, p.other.tokens};
#pragma unroll 1
  for (int64_t low = 0, high = p.sequences; high - low > 1;) {
    const int64_t middle = (low + high) >> 1;
    const int64_t offset = Read(p.offsets + middle);
    if (offset <= token) {
      low = middle;
      sequence.first = offset;
    } else {
      high = middle;
      sequence.end = offset;
    }
  }
  return p.band.Reach({token, token + 1}, sequence);
}

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_DEVICE_ATTENTION_REACH_CUH_
