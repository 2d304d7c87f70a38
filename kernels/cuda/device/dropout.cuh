#ifndef MATLANE_KERNELS_CUDA_DEVICE_DROPOUT_CUH_
#define MATLANE_KERNELS_CUDA_DEVICE_DROPOUT_CUH_

#include "kernels/cuda/device/elements.cuh"
#include "kernels/cuda/device/team.cuh"
#include "kernels/random.h"

namespace matlane::kernels::cuda {

template <typename T>
struct DropoutKernel {
  static __device__ __forceinline__ void Run(const DropoutProblem& p, int64_t block) {
    const DropoutMask mask(Read(p.seed), p.probability);
    const int size = p.vectorized ? kVectorSize<T> : 1;
    const int64_t first = ThreadIndex(block) * size;
    if (p.vectorized && first + size <= p.count) return Drop<kVectorSize<T>>(p, mask, first);
#pragma unroll 1
    for (int64_t i = first; i < first + size && i < p.count; ++i) Drop<1>(p, mask, i);
  }

  template <int N>
  static __device__ __forceinline__ void Drop(const DropoutProblem& p, const DropoutMask& mask,
                                              int64_t first) {
    const auto scale = static_cast<Accumulator<T>>(p.scale);
    Vector<Accumulator<T>, N> x = LoadVector<T, N>(p.x, first);
#pragma unroll
    for (int i = 0; i < N; ++i) x[i] = mask.Keeps(first + i) ? x[i] * scale : 0;
    StoreVector<T, N>(p.y, first, x);
  }
};

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_DEVICE_DROPOUT_CUH_
