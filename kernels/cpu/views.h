// The primitives' views in the forms that the SIMD kernels take.

#ifndef MATLANE_KERNELS_CPU_VIEWS_H_
#define MATLANE_KERNELS_CPU_VIEWS_H_

#include <algorithm>

#include "kernels/cpu/simd/convert.h"
#include "kernels/primitives.h"
#include "tensor/scalar.h"

namespace matlane::kernels::cpu {

// One member of a view with contiguous rows.
template <typename S>
Rows<const S> MemberOf(const MatrixView& view, int64_t member) {
  return {static_cast<const S*>(view.data) + member * view.batch_stride, view.row_stride};
}

// `count` elements of a row from `col` on, whatever the view's strides. See ReadAs for `buffer`.
template <typename T>
const T* ReadRow(const MatrixView& view, int64_t member, int64_t row, int64_t col, int64_t count,
                 T* buffer) {
  const Source first = Source{view.data, view.dtype}.From(0, view.Index(member, row, col));
  if (view.col_stride == 1) return ReadAs(first, count, buffer);
  if (view.col_stride == 0) {
    std::fill_n(buffer, count, LoadScalar<T>(first.data, first.dtype, 0));
    return buffer;
  }
  for (int64_t j = 0; j < count; ++j) {
    buffer[j] = LoadScalar<T>(first.data, first.dtype, j * view.col_stride);
  }
  return buffer;
}

}  // namespace matlane::kernels::cpu

#endif  // MATLANE_KERNELS_CPU_VIEWS_H_
