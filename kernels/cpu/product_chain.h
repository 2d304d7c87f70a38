// The maps that were fused into a product.

#ifndef MATLANE_KERNELS_CPU_PRODUCT_CHAIN_H_
#define MATLANE_KERNELS_CPU_PRODUCT_CHAIN_H_

#include <algorithm>
#include <cstdint>

#include "kernels/cpu/simd/elementwise.h"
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
  for (const Link<MatrixView>& link : chain) {
    const auto apply = [&](Rows<T> part, Rows<const T> operand, int64_t rows, int64_t cols) {
      Elementwise<T>().map(link.function, link.parameter, part, operand, rows, cols, part);
    };
    const MatrixView& b = link.operand;
    if (!InfoOf(link.function).binary()) {
      apply(x, {}, at.rows, at.cols);
    } else if (b.dtype == kDTypeOf<T> && b.col_stride == 1) {
      apply(x, MemberOf<T>(b, at.member).From(at.row, at.col), at.rows, at.cols);
    } else {
      T buffer[kSlice];
      const int64_t rows = b.row_stride == 0 ? at.rows : 1;
      for (int64_t i = 0; i < at.rows; i += rows) {
        for (int64_t j = 0; j < at.cols; j += kSlice) {
          const int64_t cols = std::min(kSlice, at.cols - j);
          apply(x.From(i, j), {ReadRow(b, at.member, at.row + i, at.col + j, cols, buffer), 0},
                rows, cols);
        }
      }
    }
  }
}

}  // namespace matlane::kernels::cpu

#endif  // MATLANE_KERNELS_CPU_PRODUCT_CHAIN_H_
