// The two products on a panel, whose dense rows `b` has one for each of its columns. Arrays with an
// element for each of a panel's are panel.rows x Panel::kMaxColumns, and contiguous.

#ifndef MATLANE_KERNELS_CPU_SIMD_PANELS_H_
#define MATLANE_KERNELS_CPU_SIMD_PANELS_H_

#include "kernels/cpu/simd/sparse_rows.h"
#include "kernels/cpu/simd/types.h"

namespace matlane::kernels::cpu {

template <typename T>
struct PanelKernels {
  // dots[i][j] = dot(a[i], b[j]). A gap may get its dot, or keep what it held.
  void (*dots)(Panel panel, Rows<const T> a, const T* const* b, int64_t width, T* dots);
  // y[i] += weights[i][j] * b[j]. A gap's weight must be 0, and may take part.
  void (*add_weighted)(Panel panel, const T* weights, const T* const* b, int64_t width, Rows<T> y);
};

const PerArithmeticType<PanelKernels>& AllPanelKernels();

template <typename T>
const PanelKernels<T>& Panels() {
  return std::get<PanelKernels<T>>(AllPanelKernels());
}

}  // namespace matlane::kernels::cpu

#endif  // MATLANE_KERNELS_CPU_SIMD_PANELS_H_
