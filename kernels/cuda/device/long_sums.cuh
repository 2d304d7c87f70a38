// Keeps the error of a float32 sum from growing with its length.

#ifndef MATLANE_KERNELS_CUDA_DEVICE_LONG_SUMS_CUH_
#define MATLANE_KERNELS_CUDA_DEVICE_LONG_SUMS_CUH_

#include "kernels/cuda/device/elements.cuh"

namespace matlane::kernels::cuda {

// A loop adds its terms to a part, and carries that over to a total after this many rounds. The sum
// is the total plus the part.
inline constexpr int kRoundsPerCarry = 32;

// Counts a loop's rounds.
class CarryCounter {
 public:
  __device__ __forceinline__ bool Due() { return ++rounds_ % kRoundsPerCarry == 0; }

 private:
  unsigned rounds_ = 0;
};

// What the total cannot hold stays in the part, as in Kahan's summation. Sums of other types need
// no carrying, and their totals, which stay 0, take no registers.
template <typename Sum>
__device__ __forceinline__ void Carry(Sum& part, Sum& total) {
  if constexpr (std::is_same_v<Sum, float>) {
    const float before = total;
    total += part;
    part = std::fabs(total) < INFINITY ? part - (total - before) : 0;
  }
}

template <typename Sum, int N>
__device__ __forceinline__ void Carry(Vector<Sum, N>& parts, Vector<Sum, N>& totals) {
#pragma unroll
  for (int i = 0; i < N; ++i) Carry(parts[i], totals[i]);
}

// Leaves the whole sums in `parts`.
template <typename Sum, int N>
__device__ __forceinline__ void AddTotals(Vector<Sum, N>& parts, const Vector<Sum, N>& totals) {
  if constexpr (std::is_same_v<Sum, float>) {
#pragma unroll
    for (int i = 0; i < N; ++i) parts[i] += totals[i];
  }
}

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_DEVICE_LONG_SUMS_CUH_
