// The maps that were fused into a product.

#ifndef MATLANE_KERNELS_CPU_PRODUCT_CHAIN_H_
#define MATLANE_KERNELS_CPU_PRODUCT_CHAIN_H_

#include <algorithm>
#include <cstdint>

#include "kernels/cpu/simd/elementwise.h"
#include "kernels/cpu/simd/maps.h"
#include "kernels/cpu/views.h"

namespace matlane::kernels::cpu {

// A rectangle of one member's result.
struct Region {
  int64_t member = 0;
  int64_t row = 0;
  int64_t col = 0;
  int64_t rows = 0;
  int64_t cols = 0;
};

// Applies the chain in place. `x` holds the region, which should fit the L1 cache.
template <typename T>
void ApplyChain(const Chain<MatrixView>& chain, const Region& at, Rows<T> x) {
  constexpr int64_t kSlice = 512;
  const auto is_usable = [](const MatrixView& view) {
    return view.dtype == kDTypeOf<T> && view.col_stride <= 1;
  };
  for (const Link<MatrixView>& link : chain) {
    const MatrixView* const views[] = {&link.operand, &link.third};
    const int operands = static_cast<int>(InfoOf(link.function).operands);
    // An operand that is not usable as it lies is converted, a slice of one row at a time.
    int64_t rows = at.rows;
    int64_t slice = at.cols;
    for (int o = 0; o < operands; ++o) {
      if (is_usable(*views[o])) continue;
      slice = kSlice;
      if (views[o]->row_stride != 0) rows = 1;
    }
    T buffers[2][kSlice];
    for (int64_t i = 0; i < at.rows; i += rows) {
      for (int64_t j = 0; j < at.cols; j += slice) {
        const int64_t cols = std::min(slice, at.cols - j);
        MapInputs<T> inputs = {{{x.From(i, j)}}};
        for (int o = 0; o < operands; ++o) {
          const MatrixView& view = *views[o];
          if (is_usable(view)) {
            const int64_t first = view.Index(at.member, at.row + i, at.col + j);
            inputs[o + 1] = {{static_cast<const T*>(view.data) + first, view.row_stride},
                             view.col_stride == 0};
          } else {
            inputs[o + 1] = {{ReadRow(view, at.member, at.row + i, at.col + j, cols, buffers[o])}};
          }
        }
        std::swap(inputs[0], inputs[link.position]);
        ApplyMap<T>(link.function, link.parameter, inputs, rows, cols, x.From(i, j));
      }
    }
  }
}

}  // namespace matlane::kernels::cpu

#endif  // MATLANE_KERNELS_CPU_PRODUCT_CHAIN_H_
