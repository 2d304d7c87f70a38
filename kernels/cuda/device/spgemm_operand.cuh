// Reading the rows of Spgemm's operands.

#ifndef MATLANE_KERNELS_CUDA_DEVICE_SPGEMM_OPERAND_CUH_
#define MATLANE_KERNELS_CUDA_DEVICE_SPGEMM_OPERAND_CUH_

#include "kernels/cuda/device/elements.cuh"
#include "kernels/cuda/device/spgemm_problem.h"

namespace matlane::kernels::cuda {

// Entries [begin, end) of an operand.
struct EntryRange {
  int64_t begin, end;

  __device__ __forceinline__ int64_t size() const { return end - begin; }
};

__device__ __forceinline__ EntryRange RowOf(const SpgemmOperand& x, int64_t member, int64_t row) {
  const int64_t* offsets = x.offsets + member * x.member_stride + row;
  return {Read(offsets), Read(offsets + 1)};
}

// The first place in `range` whose number is at least `target`, or its end. The numbers never fall.
template <typename Number>
__device__ __forceinline__ int64_t FirstAtLeast(const Number* numbers, EntryRange range,
                                                int64_t target) {
  while (range.begin < range.end) {
    const int64_t middle = (range.begin + range.end) >> 1;
    if (numbers[middle] < target) {
      range.begin = middle + 1;
    } else {
      range.end = middle;
    }
  }
  return range.begin;
}

__device__ __forceinline__ double ValueOf(const SpgemmOperand& x, DType dtype, int64_t entry) {
  if (dtype == DType::kFloat64) return Load<double>(x.values, entry);
  if (dtype == DType::kFloat32) return Load<float>(x.values, entry);
  if (dtype == DType::kFloat16) return Load<__half>(x.values, entry);
  return Load<__nv_bfloat16>(x.values, entry);
}

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_DEVICE_SPGEMM_OPERAND_CUH_
