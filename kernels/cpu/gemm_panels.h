// The sums of one tile of a product whose b was packed beforehand.

#ifndef MATLANE_KERNELS_CPU_GEMM_PANELS_H_
#define MATLANE_KERNELS_CPU_GEMM_PANELS_H_

#include <cstdint>

#include "kernels/cpu/gemm_tile.h"
#include "kernels/cpu/job.h"
#include "kernels/cpu/simd/byte_products.h"

namespace matlane::kernels::cpu {

inline constexpr int64_t kMostLeftBytes = 400 << 10;

// How much of a stays in this processor's L2 cache while b streams past it.
int64_t LeftBytes();

template <typename T>
struct PanelScratch {
  // With room to pad each row by two cache lines.
  static constexpr int64_t kLeftElements = (kMostLeftBytes + kTileSide * 128) / sizeof(T);
  static constexpr int64_t kSpareElements = (256 << 10) / sizeof(T);

  alignas(64) T a[kLeftElements];
  T spare[kSpareElements];
  ByteBlock bytes;
};

// Whether the tile has a packed b, and is faster with it than without.
template <typename T>
bool SuitsPanels(const Tile<T>& tile);

// As Multiply in gemm_tile.h, for a tile that SuitsPanels.
template <typename T>
bool MultiplyPanels(const Tile<T>& tile, const Tile<T>* next, PanelScratch<T>& scratch,
                    Worker& worker);

}  // namespace matlane::kernels::cpu

#endif  // MATLANE_KERNELS_CPU_GEMM_PANELS_H_
