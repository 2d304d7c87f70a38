// The sum of weight * b[column] over each row's entries: the core of Spmm and of attention's
// result.

#ifndef MATLANE_KERNELS_CPU_SIMD_WEIGHTED_ROWS_H_
#define MATLANE_KERNELS_CPU_SIMD_WEIGHTED_ROWS_H_

#include "kernels/cpu/simd/sparse_rows.h"
#include "kernels/cpu/simd/types.h"

namespace matlane::kernels::cpu {

template <typename S>
struct WeightedRowKernels {
  using T = Arithmetic<S>;

  // Sets y. `weights` has an element per entry. With `stream`, y may bypass the caches.
  void (*batch)(RowBatch batch, const T* weights, Rows<const S> b, int64_t width, bool stream,
                Rows<T> y);
};

const PerStorageType<WeightedRowKernels>& AllWeightedRowKernels();

template <typename S>
const WeightedRowKernels<S>& WeightedRows() {
  return std::get<WeightedRowKernels<S>>(AllWeightedRowKernels());
}

}  // namespace matlane::kernels::cpu

#endif  // MATLANE_KERNELS_CPU_SIMD_WEIGHTED_ROWS_H_
