#include "kernels/cpu/gemm_tile.h"

#include <algorithm>
#include <cstring>

#include "kernels/cpu/simd/convert.h"
#include "tensor/sizes.h"

namespace matlane::kernels::cpu {
namespace {

// With this few rows or columns, and both operands along the depth, dot products beat a transpose.
constexpr int64_t kMostDotsPerLine = 4;
constexpr int64_t kShortestDot = 32;

// A single row of at least this many columns is summed in memory, and not in registers.
constexpr int64_t kShortestRow = 64;

// A b with at most this many elements stays in the cache as it is.
constexpr int64_t kSmallB = 128 * 64;
// With at most this many rows, b is used too few times to repay packing it: if it is small, and if
// it is not.
constexpr int64_t kFewRowsForSmallB = 32;
constexpr int64_t kFewRows = 6;

// A copy of rows of a that alias pays if it serves at least so many columns.
constexpr int64_t kColsToRepayACopy = 96;

// Fewer columns would leave most of a panel of bytes empty.
constexpr int64_t kFewestColsAsBytes = ByteBlock::kPanelWidth / 2;

Source Transposed(Source from, int64_t rows, int64_t cols, void* buffer) {
  Transpose(from, rows, cols, {buffer, from.dtype, rows});
  return {buffer, from.dtype, rows};
}

// Whether the kernels that stream an operand take it as it is.
template <typename T>
bool IsStreamable(const Operand& operand) {
  const DType dtype = operand.lines.dtype;
  const bool narrow = IsHalf(dtype) || (dtype == DType::kInt8 && operand.offset == 0);
  return dtype == kDTypeOf<T> || (std::is_same_v<T, float> && narrow);
}

template <typename T>
bool SuitsDots(const Tile<T>& tile) {
  return tile.a.along_depth && tile.b.along_depth && tile.depth >= kShortestDot &&
         std::min(tile.rows, tile.cols) <= kMostDotsPerLine;
}

template <typename T>
bool SuitsRows(const Tile<T>& tile) {
  return std::is_floating_point_v<T> && tile.rows == 1 && !tile.b.along_depth &&
         IsStreamable<T>(tile.b) && tile.cols >= kShortestRow;
}

template <typename T>
T AddWrapping(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<T>(static_cast<uint32_t>(a) + static_cast<uint32_t>(b));
  } else {
    return a + b;
  }
}

// A block of a tile's b. Past the last one, `tile` is null.
template <typename T>
struct Block {
  const Tile<T>* tile = nullptr;
  int64_t first_term = 0;
  int64_t depth = 0;
  int64_t col = 0;
  int64_t cols = 0;

  Operand a(int64_t row) const { return tile->a.From(row, first_term); }
  Operand b() const { return tile->b.From(col, first_term); }

  // Whether b was packed beforehand, in the kernel's own type.
  bool is_packed() const {
    const Source& packed = tile->panels.rows;
    return std::is_floating_point_v<T> && packed.data != nullptr && packed.dtype == kDTypeOf<T>;
  }
  // Of that copy: a line for each panel.
  Source panels() const {
    const Source first = tile->panels.From(col, first_term).rows;
    return {first.data, first.dtype, first.stride * tile->panels.depth};
  }
};

// How a tile's b is cut into blocks, and the order in which they come.
template <typename T>
class Blocking {
 public:
  static constexpr int64_t kMostCols = 2048 / sizeof(T);

  explicit Blocking(const Tile<T>& tile) {
    const bool small = tile.cols * tile.depth <= kSmallB;
    // With few rows, reading b takes much of the time. It is then read in its own order, in blocks
    // that leave room in the L2 cache for the next one.
    const bool skinny = !small && tile.rows <= kSomeRows;
    depth_first_ = skinny && tile.b.along_depth;
    streams_ = skinny && !tile.b.along_depth && tile.rows <= kFewRows;
    packs_ = tile.b.along_depth || (small ? tile.rows > kFewRowsForSmallB : !streams_);
    const bool flat = skinny && !tile.b.along_depth;
    const int64_t most_steps = streams_ ? kLinesAtOnce : flat ? 64 : kMaxBlockDepth;
    cols_ = kMostCols / (flat ? 1 : depth_first_ ? 8 : 2);
    int64_t steps = StepsFor<T>(tile.depth);
    if (steps > most_steps) {
      steps = CeilDiv(CeilDiv(steps, CeilDiv(steps, most_steps)), kLinesAtOnce) * kLinesAtOnce;
    }
    depth_ = steps * kTermsPerStep<T>;
  }

  bool packs() const { return packs_; }
  // Whether the kernel reads b straight from memory, where prefetching would only be in its way.
  bool streams() const { return streams_; }

  Block<T> At(const Tile<T>& tile, int64_t first_term, int64_t col) const {
    return {&tile, first_term, std::min(depth_, tile.depth - first_term), col,
            std::min(cols_, tile.cols - col)};
  }

  Block<T> After(const Block<T>& block, const Tile<T>* next_tile) const {
    const Tile<T>& tile = *block.tile;
    const bool wider = block.col + cols_ < tile.cols;
    const bool deeper = block.first_term + depth_ < tile.depth;
    if (wider && !(depth_first_ && deeper)) {
      return At(tile, depth_first_ ? 0 : block.first_term, block.col + cols_);
    }
    if (deeper) return At(tile, block.first_term + depth_, depth_first_ ? block.col : 0);
    return next_tile != nullptr ? At(*next_tile, 0, 0) : Block<T>();
  }

 private:
  int64_t depth_;
  int64_t cols_;
  bool depth_first_;
  bool streams_;
  bool packs_;
};

template <typename T>
class TileMultiplier {
 public:
  TileMultiplier(const Tile<T>& tile, TileScratch<T>& scratch, Worker& worker)
      : tile_(tile), scratch_(scratch), worker_(worker) {}

  // Streams the operand with more lines past the other.
  bool ByDots() {
    constexpr int64_t kSlice = TileScratch<T>::kBlockElements / kLinesAtOnce;
    static_assert(kMostDotsPerLine <= kLinesAtOnce);
    const bool wide = tile_.rows <= tile_.cols;
    const Operand& few = wide ? tile_.a : tile_.b;
    const Operand& many = wide ? tile_.b : tile_.a;
    const int64_t few_lines = std::min(tile_.rows, tile_.cols);
    const int64_t many_lines = std::max(tile_.rows, tile_.cols);
    return ForEachSlice(tile_.depth, kSlice, 1, worker_, [&](int64_t l, int64_t depth) {
      const Rows<const T> left = Read(few.From(0, l), few_lines, depth, scratch_.packed_b);
      // A group's lines are far apart, so that each goes on where that of the last group ended.
      const int64_t groups = CeilDiv(many_lines, kLinesAtOnce);
      ForEachSlice(groups, 1, kLinesAtOnce * few_lines * depth, worker_, [&](int64_t j, int64_t) {
        const int64_t count = CeilDiv(many_lines - j, groups);
        Operand right = many.From(j, l);
        right.lines.stride *= groups;
        if (!IsStreamable<T>(many)) {
          const Rows<const T> lines = Convert<T>(right, count, depth, {scratch_.converted_b});
          right.lines = {lines.data, kDTypeOf<T>, lines.stride};
        }
        for (int64_t i = 0; i < few_lines; ++i) {
          T dots[kLinesAtOnce];
          kernels_.dots(left[i], right.lines, count, StepsFor<T>(depth), dots);
          for (int64_t n = 0; n < count; ++n) {
            T& sum = wide ? tile_.sums[i][j + n * groups] : tile_.sums[j + n * groups][i];
            sum = tile_.accumulate || l > 0 ? AddWrapping(sum, dots[n]) : dots[n];
          }
        }
      });
    });
  }

  // A single row, as a weighted sum of the rows of b. They are grouped as in ByDots.
  bool ByRows() {
    if (!tile_.accumulate) std::fill_n(tile_.sums.data, tile_.cols, 0);
    constexpr int64_t kSlice = TileScratch<T>::kBlockElements;
    return ForEachSlice(tile_.depth, kSlice, 1, worker_, [&](int64_t first, int64_t depth) {
      const T* a = Convert<T>(tile_.a.From(0, first), 1, depth, {scratch_.packed_b}).data;
      const int64_t groups = CeilDiv(depth, kLinesAtOnce);
      ForEachSlice(groups, 1, kLinesAtOnce * tile_.cols, worker_, [&](int64_t l, int64_t) {
        const int64_t count = CeilDiv(depth - l, groups);
        T weights[kLinesAtOnce];
        for (int64_t i = 0; i < count; ++i) weights[i] = a[l + i * groups];
        Source b = tile_.b.From(0, first + l).lines;
        b.stride *= groups;
        kernels_.add_rows(weights, b, count, tile_.cols, tile_.sums.data);
      });
    });
  }

  bool ByBlocks(const Tile<T>* next_tile) {
    const Blocking<T> blocking(tile_);
    for (Block<T> block = blocking.At(tile_, 0, 0); block.tile == &tile_;) {
      const Block<T> next = blocking.After(block, next_tile);
      if (!MultiplyBlock(block, next, blocking)) return false;
      block = next;
    }
    return true;
  }

 private:
  static constexpr int64_t kRows = TileScratch<T>::kBlockRows;

  bool MultiplyBlock(const Block<T>& block, const Block<T>& next, const Blocking<T>& blocking) {
    if constexpr (std::is_integral_v<T>) {
      const ByteKernels* bytes = FindByteKernels();
      if (bytes != nullptr && blocking.packs() && tile_.cols >= kFewestColsAsBytes) {
        return MultiplyBytes(*bytes, block, next);
      }
    }
    const bool rounds =
        tile_.rounded.data != nullptr && block.first_term + block.depth == tile_.depth;
    BlockProduct<T> product = {.cols = block.cols,
                               .depth = StepsFor<T>(block.depth),
                               .accumulate = tile_.accumulate || block.first_term > 0};
    const BFloat16Kernels* const pairs = blocking.packs() ? PackPairs(block) : nullptr;
    for (int64_t row = 0; row < tile_.rows; row += kRows) {
      product.rows = std::min(kRows, tile_.rows - row);
      product.y = tile_.sums.From(row, block.col);
      if (rounds) product.rounded = tile_.rounded.From(row, block.col);
      Lookahead ahead;
      if (!blocking.streams()) QueueWhatFollows(block, row, row + product.rows, next, ahead);
      if (pairs == nullptr || !MultiplyPairs(*pairs, block.a(row), product, ahead)) {
        if (product.b.data == nullptr) SetB(block, blocking.packs(), product);
        SetA(block.a(row), block.depth, product);
        kernels_.multiply(product, ahead);
      }
      if (!worker_.Continue(product.rows * product.cols * block.depth)) return false;
    }
    return true;
  }

  // The kernels for bfloat16 operands, if there are any and they have taken the block.
  const BFloat16Kernels* PackPairs(const Block<T>& block) {
    const Operand b = block.b();
    if (tile_.a.lines.dtype != DType::kBFloat16 || b.lines.dtype != DType::kBFloat16 ||
        tile_.cols < PairBlock::kPanelWidth / 2) {
      return nullptr;
    }
    const BFloat16Kernels* const kernels = FindBFloat16Kernels();
    if (kernels == nullptr) return nullptr;
    const Source rows = b.along_depth
                            ? Transposed(b.lines, block.cols, block.depth, scratch_.converted_b)
                            : b.lines;
    return kernels->pack(rows, block.depth, block.cols, scratch_.packed_pairs) ? kernels : nullptr;
  }

  // False if the kernels decline these rows of a.
  bool MultiplyPairs(const BFloat16Kernels& kernels, const Operand& a, const BlockProduct<T>& p,
                     Lookahead& ahead) {
    static_assert(kMaxBlockDepth <= PairBlock::kMaxDepth && kRows <= PairBlock::kMaxRows &&
                  Blocking<T>::kMostCols <= PairBlock::kMaxCols);
    if constexpr (std::is_same_v<T, float>) {
      const Source rows =
          a.along_depth ? a.lines : Transposed(a.lines, p.depth, p.rows, scratch_.converted_a);
      if (kernels.multiply(rows, p.rows, scratch_.packed_pairs, p.y, p.accumulate, ahead)) {
        if (p.rounded.data != nullptr) Converters<T>().narrow(p.y, p.rows, p.cols, p.rounded);
        return true;
      }
    }
    return false;
  }

  bool MultiplyBytes(const ByteKernels& kernels, const Block<T>& block, const Block<T>& next) {
    static_assert(kMaxBlockDepth * kTermsPerStep<T> <= ByteBlock::kMaxDepth &&
                  Blocking<T>::kMostCols <= ByteBlock::kMaxCols);
    const Operand b = block.b();
    kernels.pack(b.along_depth ? Transposed(b.lines, block.cols, block.depth, scratch_.converted_b)
                               : b.lines,
                 b.offset, block.depth, block.cols, scratch_.packed_bytes);
    for (int64_t row = 0; row < tile_.rows; row += kRows) {
      const int64_t rows = std::min(kRows, tile_.rows - row);
      const Operand a = block.a(row);
      Lookahead ahead;
      QueueWhatFollows(block, row, row + rows, next, ahead);
      kernels.multiply(
          a.along_depth ? a.lines : Transposed(a.lines, block.depth, rows, scratch_.converted_a),
          a.offset, rows, scratch_.packed_bytes, tile_.sums.From(row, block.col),
          tile_.accumulate || block.first_term > 0, ahead);
      if (!worker_.Continue(rows * block.cols * block.depth)) return false;
    }
    return true;
  }

  // For the rows from `begin` to `end`: the rows of a after them, and their share of the next b.
  void QueueWhatFollows(const Block<T>& block, int64_t begin, int64_t end, const Block<T>& next,
                        Lookahead& ahead) const {
    if (end < tile_.rows)
      block.a(end).Prefetch(std::min(kRows, tile_.rows - end), block.depth, ahead);
    if (next.tile == nullptr) return;
    if (end == tile_.rows) next.a(0).Prefetch(std::min(kRows, next.tile->rows), next.depth, ahead);
    const auto queue_share = [&](Source b, int64_t lines, int64_t length) {
      const int64_t first = lines * begin / tile_.rows;
      ahead.Add(b.From(first), lines * end / tile_.rows - first, length);
    };
    if (next.is_packed()) {
      const int64_t width = kernels_.panel_width;
      queue_share(next.panels(), CeilDiv(next.cols, width), next.depth * width);
    } else if (next.b().along_depth) {
      queue_share(next.b().lines, next.cols, next.depth);
    } else {
      queue_share(next.b().lines, next.depth, next.cols);
    }
  }

  void SetA(const Operand& a, int64_t depth, BlockProduct<T>& block) {
    const Rows<T> packed = {scratch_.packed_a, TileScratch<T>::kPackedAStride};
    const bool aliases = a.lines.stride * sizeof(T) % kAliasingBytes == 0 &&
                         block.rows > kFewRows && block.cols >= kColsToRepayACopy;
    if (a.along_depth && a.lines.dtype == kDTypeOf<T> && !aliases) {
      block.a = {static_cast<const T*>(a.lines.data), a.lines.stride};
    } else {
      CopyRows(a, block.rows, depth, packed, scratch_.converted_a);
      block.a = packed;
    }
  }

  void SetB(const Block<T>& from, bool pack, BlockProduct<T>& block) {
    const int64_t width = kernels_.panel_width;
    if (from.is_packed()) {
      block.b = {static_cast<const T*>(from.panels().data), width};
      block.b_panel_stride = from.panels().stride;
      block.b_is_padded = true;
      return;
    }
    const Operand b = from.b();
    const int64_t depth = from.depth;
    if (!pack) {
      block.b = Read(b, block.cols, depth, scratch_.converted_b);
      block.b_panel_stride = width;
      return;
    }
    T* panels = scratch_.packed_b;
    block.b = {panels, width};
    block.b_panel_stride = block.depth * width;
    block.b_is_padded = true;
    if (b.along_depth) {
      for (int64_t col = 0; col < block.cols; col += width) {
        const int64_t cols = std::min(width, block.cols - col);
        const Rows<const T> lines = Read(b.From(col, 0), cols, depth, scratch_.converted_b);
        if (cols < width) std::fill_n(panels + col * block.depth, block.b_panel_stride, 0);
        Transpose({lines.data, kDTypeOf<T>, lines.stride}, cols, block.depth,
                  {panels + col * block.depth, kDTypeOf<T>, width});
      }
      return;
    }
    for (int64_t l = 0; l < depth; l += kLinesAtOnce) {
      const int64_t terms = std::min<int64_t>(kLinesAtOnce, depth - l);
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
bool StreamsB(const Tile<T>& tile) {
  return IsStreamable<T>(tile.b) && (SuitsDots(tile) || SuitsRows(tile));
}

template <typename T>
bool Multiply(const Tile<T>& tile, const Tile<T>* next, TileScratch<T>& scratch, Worker& worker) {
  TileMultiplier<T> multiplier(tile, scratch, worker);
  if (tile.depth == 0) {
    for (int64_t i = 0; i < tile.rows && !tile.accumulate; ++i)
      std::fill_n(tile.sums[i], tile.cols, 0);
  } else if (SuitsDots(tile)) {
    if (!multiplier.ByDots()) return false;
  } else if (SuitsRows(tile)) {
    if (!multiplier.ByRows()) return false;
  } else {
    return multiplier.ByBlocks(next);
  }
  if constexpr (std::is_same_v<T, float>) {
    if (tile.rounded.data != nullptr) {
      Converters<T>().narrow(tile.sums, tile.rows, tile.cols, tile.rounded);
    }
  }
  return true;
}

template bool StreamsB(const Tile<double>&);
template bool StreamsB(const Tile<float>&);
template bool StreamsB(const Tile<int32_t>&);
template bool Multiply(const Tile<double>&, const Tile<double>*, TileScratch<double>&, Worker&);
template bool Multiply(const Tile<float>&, const Tile<float>*, TileScratch<float>&, Worker&);
template bool Multiply(const Tile<int32_t>&, const Tile<int32_t>*, TileScratch<int32_t>&, Worker&);

}  // namespace matlane::kernels::cpu
