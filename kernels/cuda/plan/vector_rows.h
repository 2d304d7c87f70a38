#ifndef MATLANE_KERNELS_CUDA_PLAN_VECTOR_ROWS_H_
#define MATLANE_KERNELS_CUDA_PLAN_VECTOR_ROWS_H_

#include <algorithm>
#include <initializer_list>

#include "kernels/cuda/plan/planner.h"

namespace matlane::kernels::cuda {

// Whether each row of `count` members starts at a vector. Matrices that are absent do not count.
inline bool HaveAlignedRows(std::initializer_list<Matrix> matrices, int64_t count) {
  return std::ranges::all_of(matrices, [&](const Matrix& matrix) {
    return IsAligned(matrix.data) && FillsVectors(matrix.row_stride, matrix.dtype) &&
           (count == 1 || FillsVectors(matrix.batch_stride, matrix.dtype));
  });
}

// Whether they also end at one.
inline bool HaveVectorRows(std::initializer_list<Matrix> matrices, int64_t count, int64_t width) {
  return FillsVectors(width, matrices.begin()->dtype) && HaveAlignedRows(matrices, count);
}

// Whether `width` elements are one or more whole vectors, and at most `widest`.
inline bool IsVectorWidth(int64_t width, DType dtype, int64_t widest) {
  return width > 0 && width <= widest && FillsVectors(width, dtype);
}

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_PLAN_VECTOR_ROWS_H_
