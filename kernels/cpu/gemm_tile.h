// The sums of one tile of a product, on one thread, by the method that suits its shape.

#ifndef MATLANE_KERNELS_CPU_GEMM_TILE_H_
#define MATLANE_KERNELS_CPU_GEMM_TILE_H_

#include <cstdint>

#include "kernels/cpu/gemm_operand.h"
#include "kernels/cpu/gemm_pack.h"
#include "kernels/cpu/job.h"
#include "kernels/cpu/simd/bfloat16_products.h"
#include "kernels/cpu/simd/byte_products.h"
#include "kernels/cpu/simd/gemm_block.h"

namespace matlane::kernels::cpu {

// With at most this many rows, reading b is a large part of a product. Its tiles should then be
// wide, so that b is read in long runs.
inline constexpr int64_t kSomeRows = 96;

// The most rows or columns of any other tile. Larger ones would save little more packing.
inline constexpr int64_t kTileSide = 512;

// sums = a b, or sums += a b. T is float or double, or int32_t for 8-bit operands.
template <typename T>
struct Tile {
  int64_t rows = 0;
  int64_t cols = 0;
  int64_t depth = 0;
  Operand a;
  Operand b;
  // b again, if it was packed beforehand.
  PackedPanels panels;
  Rows<T> sums;
  bool accumulate = false;
  // If given, the result goes here, as a half type, and `sums` is only room to work in.
  Sink rounded;
};

template <typename T>
struct TileScratch {
  // A packed block of b fills half of a small L2 cache.
  static constexpr int64_t kBlockElements = (256 << 10) / sizeof(T);
  // The most rows of a that are converted at once.
  static constexpr int64_t kBlockRows = 48;
  // No power of two, so that the rows of a strip do not share cache sets.
  static constexpr int64_t kPackedAStride = kMaxBlockDepth + 16;

  alignas(64) T packed_b[kBlockElements];
  T converted_b[kBlockElements];
  T packed_a[kPackedAStride * kBlockRows];
  T converted_a[kMaxBlockDepth * kBlockRows];
  union {
    ByteBlock packed_bytes;
    PairBlock packed_pairs;
  };
};

// Whether Multiply would read b once, as it lies, with nothing to pack or convert first.
template <typename T>
bool StreamsB(const Tile<T>& tile);

// False if the job was cancelled. `next`, unless it is null, is a tile of the same product or group
// that this thread does next, and whose first operands are prefetched.
template <typename T>
bool Multiply(const Tile<T>& tile, const Tile<T>* next, TileScratch<T>& scratch, Worker& worker);

}  // namespace matlane::kernels::cpu

#endif  // MATLANE_KERNELS_CPU_GEMM_TILE_H_
