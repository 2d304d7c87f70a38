// How the primitives describe their operands' elements.

#ifndef MATLANE_KERNELS_VIEWS_H_
#define MATLANE_KERNELS_VIEWS_H_

#include <array>
#include <cstdint>

#include "kernels/ref.h"
#include "matlane/dtype.h"
#include "tensor/sizes.h"

namespace matlane::kernels {

// Element (i, j) of member p is at p * batch_stride + i * row_stride + j * col_stride. Strides are
// not negative; 0 broadcasts, and an input's rows may overlap.
template <typename Void>
struct BasicMatrixView {
  Ref<Void> data;
  DType dtype = DType::kFloat32;
  int64_t row_stride = 0;
  int64_t col_stride = 1;
  int64_t batch_stride = 0;

  int64_t Index(int64_t member, int64_t row, int64_t col) const {
    return member * batch_stride + row * row_stride + col * col_stride;
  }
};
using MatrixView = BasicMatrixView<const void>;
using MutableMatrixView = BasicMatrixView<void>;

// Contiguous elements. Absent if `data` is.
struct VectorView {
  InputRef data;
  DType dtype = DType::kFloat32;
};

using Extents = std::array<int64_t, kMaxRank>;

template <typename Void>
struct BasicStridedView {
  Ref<Void> data;
  DType dtype = DType::kFloat32;
  Extents strides = {};
};
using StridedView = BasicStridedView<const void>;
using MutableStridedView = BasicStridedView<void>;

}  // namespace matlane::kernels

#endif  // MATLANE_KERNELS_VIEWS_H_
