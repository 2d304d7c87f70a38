// dot(a[row], b[column]) at a pattern's positions: the core of Sddmm and of attention's scores.

#ifndef MATLANE_KERNELS_CPU_SIMD_SAMPLED_DOTS_H_
#define MATLANE_KERNELS_CPU_SIMD_SAMPLED_DOTS_H_

#include "kernels/cpu/simd/sparse_rows.h"
#include "kernels/cpu/simd/types.h"

namespace matlane::kernels::cpu {

template <typename S>
struct SampledDotKernels {
  using T = Arithmetic<S>;

  // `dots` has an element per entry, and is padded.
  void (*batch)(RowBatch batch, Rows<const S> a, Rows<const S> b, int64_t width, T* dots);
};

const PerStorageType<SampledDotKernels>& AllSampledDotKernels();

template <typename S>
const SampledDotKernels<S>& SampledDots() {
  return std::get<SampledDotKernels<S>>(AllSampledDotKernels());
}

}  // namespace matlane::kernels::cpu

#endif  // MATLANE_KERNELS_CPU_SIMD_SAMPLED_DOTS_H_
