#include "kernels/cpu/gemm_tile.h"

#include <algorithm>
#include <cstring>

#include "kernels/cpu/gemm_library.h"
#include "kernels/cpu/simd/convert.h"

namespace matlane::kernels::cpu {
namespace {

// With this few rows or columns, and both operands along the depth, dot products beat a transpose.
constexpr int64_t kMostDotsPerLine = 4;
constexpr int64_t kShortestDot = 32;

// A b with at most this many elements stays in the cache as it is, so packing gains nothing.
constexpr int64_t kSmallB = 128 * 64;

// With at most this many rows, b is used too few times to repay packing it.
constexpr int64_t kFewRows = 16;
// Rows of b that are read side by side when it streams from memory: the prefetcher follows so many.
constexpr int64_t kStreamedDepth = 8;
constexpr int64_t kStreamedCols = 512;

// Packing takes much of the time of a product with few rows. Blocks this many times wider and
// shallower let it read whole pages of b.
constexpr int64_t kFlatBlock = 4;

// How many terms of a sum one element of T holds.
template <typename T>
constexpr int64_t kTermsPerStep = std::is_integral_v<T> ? 2 : 1;

template <typename T>
constexpr int64_t StepsFor(int64_t depth) {
  return (depth + kTermsPerStep<T> - 1) / kTermsPerStep<T>;
}

// A contiguous copy of part of an operand, as T. It keeps the operand's orientation.
template <typename T>
Rows<const T> Convert(const Operand& from, int64_t outer, int64_t depth, T* buffer) {
  const Rows<T> to = {buffer, from.along_depth ? StepsFor<T>(depth) : outer};
  const int64_t lines = from.along_depth ? outer : depth;
  const int64_t length = from.along_depth ? depth : outer;
  if constexpr (std::is_integral_v<T>) {
    (from.along_depth ? PairColumns : PairRows)(from.lines, lines, length, from.offset, to);
  } else {
    Converters<T>().widen(from.lines, lines, length, from.offset, to);
  }
  return to;
}

template <typename T>
Rows<const T> Read(const Operand& from, int64_t outer, int64_t depth, T* buffer) {
  if (from.lines.dtype != kDTypeOf<T>) return Convert(from, outer, depth, buffer);
  return {static_cast<const T*>(from.lines.data), from.lines.stride};
}

template <typename T>
bool DotsCanRead(const Operand& operand) {
  const DType dtype = operand.lines.dtype;
  const bool narrow = IsHalf(dtype) || (dtype == DType::kInt8 && operand.offset == 0);
  return dtype == kDTypeOf<T> || (std::is_same_v<T, float> && narrow);
}

template <typename T>
T AddWrapping(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<T>(static_cast<uint32_t>(a) + static_cast<uint32_t>(b));
  } else {
    return a + b;
  }
}

template <typename T>
class TileMultiplier {
 public:
  TileMultiplier(const Tile<T>& tile, TileScratch<T>& scratch, Worker& worker)
      : tile_(tile), scratch_(scratch), worker_(worker) {}

  // Streams the operand with more lines past the other.
  bool ByDots() {
    constexpr int64_t kSlice = kMaxBlockDepth * TileScratch<T>::kBlockCols / kDotsAtOnce;
    static_assert(kMostDotsPerLine <= kDotsAtOnce);
    const bool wide = tile_.rows <= tile_.cols;
    const Operand& few = wide ? tile_.a : tile_.b;
    const Operand& many = wide ? tile_.b : tile_.a;
    const int64_t few_lines = std::min(tile_.rows, tile_.cols);
    const int64_t many_lines = std::max(tile_.rows, tile_.cols);
    return ForEachSlice(tile_.depth, kSlice, 1, worker_, [&](int64_t l, int64_t depth) {
      const Rows<const T> left = Read(few.From(0, l), few_lines, depth, scratch_.packed_b);
      ForEachSlice(many_lines, kDotsAtOnce, few_lines * depth, worker_,
                   [&](int64_t j, int64_t count) {
                     Source right = many.From(j, l).lines;
                     if (!DotsCanRead<T>(many)) {
                       const Rows<const T> lines =
                           Convert(many.From(j, l), count, depth, scratch_.converted_b);
                       right = {lines.data, kDTypeOf<T>, lines.stride};
                     }
                     for (int64_t i = 0; i < few_lines; ++i) {
                       T dots[kDotsAtOnce];
                       kernels_.dots(left[i], right, count, StepsFor<T>(depth), dots);
                       for (int64_t n = 0; n < count; ++n) {
                         T& sum = wide ? tile_.sums[i][j + n] : tile_.sums[j + n][i];
                         sum = tile_.accumulate || l > 0 ? AddWrapping(sum, dots[n]) : dots[n];
                       }
                     }
                   });
    });
  }

  bool ByBlocks() {
    const bool small = tile_.cols * tile_.depth <= kSmallB;
    const bool streamed = !small && !tile_.b.along_depth && tile_.rows <= kFewRows;
    const int64_t flatten =
        !small && !tile_.b.along_depth && tile_.rows <= kSomeRows ? kFlatBlock : 1;
    const int64_t block_depth =
        (streamed ? kStreamedDepth : kMaxBlockDepth / flatten) * kTermsPerStep<T>;
    const int64_t block_cols = streamed ? kStreamedCols : TileScratch<T>::kBlockCols * flatten;
    for (int64_t l = 0; l < tile_.depth; l += block_depth) {
      const int64_t depth = std::min(block_depth, tile_.depth - l);
      for (int64_t col = 0; col < tile_.cols; col += block_cols) {
        BlockProduct<T> block = {.cols = std::min(block_cols, tile_.cols - col),
                                 .depth = StepsFor<T>(depth),
                                 .accumulate = tile_.accumulate || l > 0};
        SetB(tile_.b.From(col, l), depth, !small && !streamed, block);
        for (int64_t row = 0; row < tile_.rows; row += TileScratch<T>::kBlockRows) {
          block.rows = std::min(TileScratch<T>::kBlockRows, tile_.rows - row);
          block.y = tile_.sums.From(row, col);
          SetA(tile_.a.From(row, l), depth, block);
          kernels_.multiply(block);
          if (!worker_.Continue(block.rows * block.cols * depth)) return false;
        }
      }
    }
    return true;
  }

 private:
  void SetA(const Operand& a, int64_t depth, BlockProduct<T>& block) {
    // Lines far apart would evict each other while a strip of rows goes down them.
    const bool scattered = !a.along_depth && a.lines.stride > 2 * TileScratch<T>::kBlockRows;
    const Rows<const T> lines = scattered ? Convert(a, block.rows, depth, scratch_.converted_a)
                                          : Read(a, block.rows, depth, scratch_.converted_a);
    block.a = lines.data;
    block.a_row_stride = a.along_depth ? lines.stride : 1;
    block.a_depth_stride = a.along_depth ? 1 : lines.stride;
  }

  void SetB(const Operand& b, int64_t depth, bool pack, BlockProduct<T>& block) {
    const int64_t width = kernels_.panel_width;
    if (!b.along_depth && !pack) {
      block.b = Read(b, block.cols, depth, scratch_.converted_b);
      block.b_panel_stride = width;
      return;
    }
    T* panels = scratch_.packed_b;
    block.b = {panels, width};
    block.b_panel_stride = block.depth * width;
    if (b.along_depth) {
      for (int64_t col = 0; col < block.cols; col += width) {
        const int64_t cols = std::min(width, block.cols - col);
        const Rows<const T> lines = Read(b.From(col, 0), cols, depth, scratch_.converted_b);
        Transpose({lines.data, kDTypeOf<T>, lines.stride}, cols, block.depth,
                  {panels + col * block.depth, kDTypeOf<T>, width});
      }
      return;
    }
    for (int64_t l = 0; l < depth; l += kStreamedDepth) {
      const int64_t terms = std::min(kStreamedDepth, depth - l);
      kernels_.pack(Read(b.From(0, l), block.cols, terms, scratch_.converted_b), StepsFor<T>(terms),
                    block.cols, block.b_panel_stride, panels + StepsFor<T>(l) * width);
    }
  }

  const Tile<T>& tile_;
  TileScratch<T>& scratch_;
  Worker& worker_;
  const GemmKernels<T>& kernels_ = std::get<GemmKernels<T>>(AllGemmKernels());
};

}  // namespace

template <typename T>
bool Multiply(const Tile<T>& tile, TileScratch<T>& scratch, Worker& worker) {
  if (tile.depth == 0) {
    for (int64_t i = 0; i < tile.rows && !tile.accumulate; ++i)
      std::fill_n(tile.sums[i], tile.cols, 0);
    return true;
  }
  if constexpr (std::is_same_v<T, float>) {
    if (SuitsLibrary(tile)) {
      const LibraryOutcome outcome = MultiplyByLibrary(tile, scratch.library, worker);
      if (outcome != LibraryOutcome::kFailed) return outcome == LibraryOutcome::kDone;
    }
  }
  TileMultiplier<T> multiplier(tile, scratch, worker);
  const bool by_dots = tile.a.along_depth && tile.b.along_depth && tile.depth >= kShortestDot &&
                       std::min(tile.rows, tile.cols) <= kMostDotsPerLine;
  return by_dots ? multiplier.ByDots() : multiplier.ByBlocks();
}

template bool Multiply(const Tile<double>&, TileScratch<double>&, Worker&);
template bool Multiply(const Tile<float>&, TileScratch<float>&, Worker&);
template bool Multiply(const Tile<int32_t>&, TileScratch<int32_t>&, Worker&);

}  // namespace matlane::kernels::cpu
