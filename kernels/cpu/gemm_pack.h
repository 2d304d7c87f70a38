// The packed copy of a b that many calls read: Backend::PackedBytes and Backend::Pack.
//
// It is a series of panels, each as wide as the register kernel of the chosen instruction set and
// as deep as b, with contiguous rows. So any range of columns is one stretch of memory. The
// elements keep b's dtype, and zeros fill the last panel.

#ifndef MATLANE_KERNELS_CPU_GEMM_PACK_H_
#define MATLANE_KERNELS_CPU_GEMM_PACK_H_

#include <cstddef>
#include <cstdint>
#include <span>

#include "kernels/cpu/job.h"
#include "kernels/cpu/simd/types.h"
#include "kernels/primitives.h"

namespace matlane::kernels::cpu {

// A packed b from some row and column on.
struct PackedPanels {
  // The rows of the first panel, whose stride is its width. Null if b is not packed.
  Source rows;
  // That of the whole of b.
  int64_t depth = 0;

  // `col` must be the first of a panel.
  PackedPanels From(int64_t col, int64_t term) const {
    return rows.data == nullptr ? *this : PackedPanels{rows.From(term, col * depth), depth};
  }
};

PackedPanels PanelsOf(const GemmGroup& g);

int64_t PackedBytes(const GemmGroup& g);
void Pack(const GemmGroup& g, std::span<std::byte> packed, Pacer& pacer);

}  // namespace matlane::kernels::cpu

#endif  // MATLANE_KERNELS_CPU_GEMM_PACK_H_
