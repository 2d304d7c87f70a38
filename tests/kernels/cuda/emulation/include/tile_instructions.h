// kernels/cuda/device/tiles/instructions.cuh, for a host compiler.

#ifndef MATLANE_TESTS_KERNELS_CUDA_EMULATION_INCLUDE_TILE_INSTRUCTIONS_H_
#define MATLANE_TESTS_KERNELS_CUDA_EMULATION_INCLUDE_TILE_INSTRUCTIONS_H_

#include <bit>
#include <cmath>

#include "kernels/cuda/device/elements.cuh"
#include "tests/kernels/cuda/emulation/warp.h"

namespace matlane::kernels::cuda {

using emulation::CommitCopies;
using emulation::StartCopy;

// These two are out of line, since kernels unroll many of them.
template <typename T>
[[gnu::noinline]] void MultiplyAdd(const Vector<uint32_t, 4>& a, uint32_t b_upper, uint32_t b_lower,
                                   Vector<float, 4>& sums) {
  emulation::MmaOperands operands = {
      {a[0], a[1], a[2], a[3]}, {b_upper, b_lower}, {sums[0], sums[1], sums[2], sums[3]}};
  emulation::Mma(nullptr, std::is_same_v<T, __half> ? DType::kFloat16 : DType::kBFloat16, operands);
  sums = std::bit_cast<Vector<float, 4>>(operands.sums);
}

template <typename T>
[[gnu::noinline]] uint32_t RoundPair(float first, float second) {
  return T(first).bits | uint32_t{T(second).bits} << 16;
}

template <bool kTransposed>
Vector<uint32_t, 4> LoadMatrices(const void* row) {
  return std::bit_cast<Vector<uint32_t, 4>>(emulation::LoadMatrices(nullptr, kTransposed, row));
}

template <int kPending>
void AwaitCopies() {
  emulation::AwaitCopies(kPending, nullptr);
}

inline float FastExp2(float x) { return x < -126 ? 0 : std::exp2(x); }

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_TESTS_KERNELS_CUDA_EMULATION_INCLUDE_TILE_INSTRUCTIONS_H_
