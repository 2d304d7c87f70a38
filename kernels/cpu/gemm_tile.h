// The sums of one tile of a product, on one thread, by the method that suits its shape.

#ifndef MATLANE_KERNELS_CPU_GEMM_TILE_H_
#define MATLANE_KERNELS_CPU_GEMM_TILE_H_

#include <cstdint>

#include "kernels/cpu/job.h"
#include "kernels/cpu/simd/gemm_block.h"

namespace matlane::kernels::cpu {

// With at most this many rows, reading b is a large part of a product. Its tiles should then be
// wide, so that b is read in long runs.
inline constexpr int64_t kSomeRows = 96;

// The most rows or columns of any other tile. Larger ones would save little more packing.
inline constexpr int64_t kTileSide = 512;

// a or b. Its "outer" index is a's row or b's column, and "depth" is the index that is summed over.
struct Operand {
  // Whether each contiguous line runs along the depth, at one outer index, or the other way.
  bool along_depth = false;
  Source lines;
  // Subtracted from 8-bit elements.
  int32_t offset = 0;

  Operand From(int64_t outer, int64_t depth) const {
    return {along_depth, along_depth ? lines.From(outer, depth) : lines.From(depth, outer), offset};
  }
};

// sums = a b, or sums += a b. T is float or double, or int32_t for 8-bit operands.
template <typename T>
struct Tile {
  int64_t rows = 0;
  int64_t cols = 0;
  int64_t depth = 0;
  Operand a;
  Operand b;
  Rows<T> sums;
  bool accumulate = false;
};

// Room for a block of each operand on its way to the library.
struct LibraryScratch {
  // An odd number of cache lines.
  static constexpr int64_t kStride = kTileSide + 16;
  // At this depth a call takes about 3 ms on one AVX2 core.
  static constexpr int64_t kDepth = 512;

  alignas(64) float a[kDepth * kStride];
  float b[kDepth * kStride];
};

template <typename T>
struct TileScratch {
  // A packed block of b fills half of a small L2 cache.
  static constexpr int64_t kBlockCols = 1024 / sizeof(T);
  // Rows of a that are converted at once.
  static constexpr int64_t kBlockRows = 48;

  alignas(64) T packed_b[kMaxBlockDepth * kBlockCols];
  T converted_b[kMaxBlockDepth * kBlockCols];
  T converted_a[kMaxBlockDepth * kBlockRows];
  LibraryScratch library;
};

// False if the job was cancelled.
template <typename T>
bool Multiply(const Tile<T>& tile, TileScratch<T>& scratch, Worker& worker);

}  // namespace matlane::kernels::cpu

#endif  // MATLANE_KERNELS_CPU_GEMM_TILE_H_
