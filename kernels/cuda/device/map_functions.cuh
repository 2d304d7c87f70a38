// The device's form of each map function, and chains of them.

#ifndef MATLANE_KERNELS_CUDA_DEVICE_MAP_FUNCTIONS_CUH_
#define MATLANE_KERNELS_CUDA_DEVICE_MAP_FUNCTIONS_CUH_

#include "kernels/cuda/device/elements.cuh"

namespace matlane::kernels::cuda {

template <typename Real>
__device__ __forceinline__ Real Apply(MapFunction function, Real x, Real b, Real parameter) {
  switch (function) {
    case MapFunction::kScale:
      return x * parameter;
    case MapFunction::kRelu:
      return x < 0 ? (parameter == 0 ? 0 : x * parameter) : x;
    case MapFunction::kGelu:
      return Gelu(x);
    case MapFunction::kAdd:
      return x + b;
    case MapFunction::kMultiply:
      return x * b;
    case MapFunction::kRoundToFloat16:
      return static_cast<float>(static_cast<__half>(x));
    case MapFunction::kRoundToBFloat16:
      return static_cast<float>(static_cast<__nv_bfloat16>(x));
  }
  __builtin_unreachable();
}

// index_in(link) is the place of this element in the link's operand.
template <typename Real, typename IndexIn>
__device__ __forceinline__ Real ApplyChain(const Links& chain, Real x, IndexIn index_in) {
#pragma unroll 1
  for (int i = 0; i < chain.count; ++i) {
    const ChainLink& link = chain.first[i];
    const Real b = link.data != nullptr ? LoadAs<Real>(link.data, link.dtype, index_in(link)) : 0;
    x = Apply(link.function, x, b, static_cast<Real>(link.parameter));
  }
  return x;
}

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_DEVICE_MAP_FUNCTIONS_CUH_
