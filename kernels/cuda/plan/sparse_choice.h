// The table that chooses between cuSPARSE and the own kernels, where both can do the work.

#ifndef MATLANE_KERNELS_CUDA_PLAN_SPARSE_CHOICE_H_
#define MATLANE_KERNELS_CUDA_PLAN_SPARSE_CHOICE_H_

#include <cstdint>

#include "kernels/cuda/options.h"
#include "matlane/dtype.h"

namespace matlane::kernels::cuda {

enum class SparseProduct { kSddmm, kSpmm };

struct SparseCase {
  SparseProduct product;
  DType dtype;
  int64_t block_side;
  int64_t width;
  // The stored elements that one library call would cover.
  int64_t elements;
};

// A case goes to cuSPARSE if it matches a row: in product and dtype, with at least the row's block
// side and elements, and at most its width. The own kernels take the rest, because they need one
// launch for a whole batch and no clearing of the result.
//
// The rows are reasoned, not measured. gpu-check times both sides.
inline constexpr SparseCase kCusparseCases[] = {
    // Large half-precision blocks suit tensor cores, which the own kernel does not use.
    {SparseProduct::kSddmm, DType::kFloat16, 16, INT64_MAX, 1 << 18},
    // The own kernel spreads its lanes along the dense rows, and these have no room for that.
    {SparseProduct::kSpmm, DType::kFloat32, 1, 2, 1 << 18},
    {SparseProduct::kSpmm, DType::kFloat64, 1, 2, 1 << 18},
};

constexpr bool PrefersCusparse(SparseKernels option, const SparseCase& given) {
  if (option != SparseKernels::kAuto) return option == SparseKernels::kCusparse;
  for (const SparseCase& row : kCusparseCases) {
    if (given.product == row.product && given.dtype == row.dtype &&
        given.block_side >= row.block_side && given.width <= row.width &&
        given.elements >= row.elements) {
      return true;
    }
  }
  return false;
}

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_PLAN_SPARSE_CHOICE_H_
