// In the three Gemm kernels, Sum is double, float, or uint32_t for int32 sums that wrap.

#ifndef MATLANE_KERNELS_CUDA_DEVICE_GEMM_EPILOGUE_CUH_
#define MATLANE_KERNELS_CUDA_DEVICE_GEMM_EPILOGUE_CUH_

#include <iterator>

#include "kernels/cuda/device/map_functions.cuh"
#include "kernels/cuda/device/team.cuh"

namespace matlane::kernels::cuda {

struct Position {
  int64_t member, row, col;
};

// The position of y's element number `index`.
__device__ __forceinline__ Position PositionOf(const GemmProblem& p, int64_t index) {
  return {index / p.n / p.m, index / p.n % p.m, index % p.n};
}

template <typename Sum>
__device__ __forceinline__ Sum ElementOf(const Matrix& matrix, const Position& at) {
  return LoadAs<Sum>(matrix.data, matrix.dtype, matrix.Index(at.member, at.row, at.col));
}

// Apply, with code for only the epilogue's functions from kFirst on.
template <size_t kFirst = 0, typename Real>
__device__ __forceinline__ Real ApplyInEpilogue(MapFunction function, Real x, Real b,
                                                Real parameter) {
  constexpr MapFunction kFunction = kEpilogueFunctions[kFirst];
  if constexpr (kFirst + 1 < std::size(kEpilogueFunctions)) {
    if (function != kFunction) return ApplyInEpilogue<kFirst + 1>(function, x, b, parameter);
  }
  return Apply(kFunction, x, b, b, parameter);
}

template <typename Real>
__device__ __forceinline__ Real ApplyEpilogueChain(const Links& chain, const Position& at, Real x) {
#pragma unroll 1
  for (int i = 0; i < chain.count; ++i) {
    const ChainLink& link = chain.first[i];
    const auto& [data, dtype, strides] = link.operands[0];
    const Real b =
        data == nullptr
            ? 0
            : LoadAs<Real>(data, dtype,
                           at.col * strides[0] + at.row * strides[1] + at.member * strides[2]);
    x = ApplyInEpilogue(link.function, x, b, static_cast<Real>(link.parameter));
  }
  return x;
}

// Applies the epilogue to one sum and stores it. The product kernels have no registers for a chain.
template <bool kChain = false, typename Sum>
__device__ __forceinline__ void FinishGemm(const GemmProblem& p, const Position& at, Sum sum) {
  sum *= static_cast<Sum>(p.alpha);
  if (p.scale.data != nullptr) sum *= ElementOf<Sum>(p.scale, at);
  if (p.bias.data != nullptr) sum += ElementOf<Sum>(p.bias, at);
  if (p.c.data != nullptr) sum += static_cast<Sum>(p.beta) * ElementOf<Sum>(p.c, at);
  const int64_t index = p.y.Index(at.member, at.row, at.col);
  if constexpr (std::is_integral_v<Sum>) {
    const auto y = static_cast<int32_t>(sum);
    Store<int32_t>(p.y.data, index, p.activation == Activation::kRelu && y < 0 ? 0 : y);
  } else {
    if (p.activation == Activation::kRelu && sum < 0) sum = 0;
    if (p.activation == Activation::kGelu) sum = Gelu(sum);
    if constexpr (kChain) sum = ApplyEpilogueChain(p.chain, at, sum);
    StoreFloat(p.y.data, p.y.dtype, index, sum);
  }
}

// A thread per element of y. The problem's `a` holds the unrounded product.
template <typename Sum>
struct GemmEpilogueKernel {
  static __device__ __forceinline__ void Run(const GemmProblem& p, int64_t block) {
    const Position at = PositionOf(p, ThreadIndex(block));
    if (at.member < p.count) FinishGemm</*kChain=*/true>(p, at, ElementOf<Sum>(p.a, at));
  }
};

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_DEVICE_GEMM_EPILOGUE_CUH_
