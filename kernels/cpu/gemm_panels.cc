// A part of a stays in the L2 cache while b streams past it in blocks, each some rows of one panel.
// A block is prefetched during the arithmetic on the one before.

#include "kernels/cpu/gemm_panels.h"

#include <unistd.h>

#include <algorithm>

#include "tensor/sizes.h"

namespace matlane::kernels::cpu {
namespace {

// The most rows of a part.
constexpr int64_t kMostRows = 132;
// With few rows, blocks are short: nothing hides the wait for the first one, and memory stands idle
// during the last.
constexpr int64_t kShortBlockBytes = 32 << 10;

// The length of the parts when `total` is cut evenly into parts of at most `most`.
int64_t EvenPart(int64_t total, int64_t most, int64_t multiple) {
  if (total <= most) return total;
  const int64_t parts = CeilDiv(total, most / multiple * multiple);
  return CeilDiv(total, parts * multiple) * multiple;
}

// Terms [first, end) of some rows of a.
struct Part {
  int64_t row = 0;
  int64_t rows = 0;
  int64_t first = 0;
  int64_t end = 0;
};

template <typename T>
class PanelMultiplier {
 public:
  PanelMultiplier(const Tile<T>& tile, const Tile<T>* next, PanelScratch<T>& scratch,
                  Worker& worker)
      : tile_(tile), next_(next), scratch_(scratch), worker_(worker) {}

  bool Run() {
    for (int64_t row = 0; row < tile_.rows; row += part_rows_) {
      const int64_t rows = std::min(part_rows_, tile_.rows - row);
      for (int64_t first = 0; first < tile_.depth; first += part_depth_) {
        if (!MultiplyPart({row, rows, first, std::min(first + part_depth_, tile_.depth)})) {
          return false;
        }
      }
    }
    return true;
  }

 private:
  static constexpr int64_t kSize = sizeof(T);
  static constexpr int64_t kDepthMultiple = 16 * kTermsPerStep<T>;

  int64_t DeepestBlock() const {
    if (bytes_ != nullptr) return ByteBlock::kMaxDepth;
    const int64_t elements =
        tile_.rows <= kSomeRows ? kShortBlockBytes / kSize : PanelScratch<T>::kSpareElements;
    return std::min(elements / width_, kLongestChain) * kTermsPerStep<T>;
  }

  bool MultiplyPart(const Part& part) {
    const Source a = ReadLeft(part);
    for (int64_t col = 0; col < tile_.cols; col += width_) {
      for (int64_t term = part.first; term < part.end; term += block_depth_) {
        if (!MultiplyBlock(a, part, col, term)) return false;
      }
    }
    return true;
  }

  bool MultiplyBlock(Source a, const Part& part, int64_t col, int64_t term) {
    const int64_t cols = std::min(width_, tile_.cols - col);
    const int64_t depth = std::min(block_depth_, part.end - term);
    const Operand b = {false, tile_.panels.From(col, term).rows, tile_.b.offset};
    const Rows<T> sums = tile_.sums.From(part.row, col);
    const bool accumulate = tile_.accumulate || term > 0;
    Lookahead ahead;
    QueueNextBlock(part, col, term + depth, ahead);
    if constexpr (std::is_integral_v<T>) {
      if (bytes_ != nullptr) {
        bytes_->pack(b.lines, b.offset, depth, cols, scratch_.bytes);
        bytes_->multiply(a.From(0, term - part.first), tile_.a.offset, part.rows, scratch_.bytes,
                         sums, accumulate, ahead);
        return worker_.Continue(part.rows * cols * depth);
      }
    }
    const bool rounds = tile_.rounded.data != nullptr && term + depth == tile_.depth;
    kernels_.multiply(
        {.rows = part.rows,
         .cols = cols,
         .depth = StepsFor<T>(depth),
         .a = {static_cast<const T*>(a.data) + StepsFor<T>(term - part.first), a.stride},
         .b = ReadRight(b, depth),
         .b_is_padded = true,
         .y = sums,
         .accumulate = accumulate,
         .rounded = rounds ? tile_.rounded.From(part.row, col) : Sink()},
        ahead);
    return worker_.Continue(part.rows * cols * depth);
  }

  // Queues the block after the one that ends at term `end` of a panel.
  void QueueNextBlock(const Part& part, int64_t col, int64_t end, Lookahead& ahead) const {
    const auto queue = [&](const Tile<T>& tile, int64_t at_col, int64_t term) {
      ahead.Add(tile.panels.From(at_col, term).rows, std::min(block_depth_, tile.depth - term),
                width_);
    };
    if (end < part.end) return queue(tile_, col, end);
    if (col + width_ < tile_.cols) return queue(tile_, col + width_, part.first);
    if (end < tile_.depth) return queue(tile_, 0, end);
    if (part.row + part.rows < tile_.rows) return queue(tile_, 0, 0);
    if (next_ != nullptr) queue(*next_, 0, 0);
  }

  Rows<const T> ReadRight(const Operand& b, int64_t depth) {
    if (std::is_integral_v<T>) return Read(b, width_, depth, scratch_.spare);
    // It is widened faster as one long row.
    return {Read(b, depth * width_, 1, scratch_.spare).data, width_};
  }

  // The part in rows of what the kernel takes: bytes, or T.
  Source ReadLeft(const Part& part) {
    const Operand a = tile_.a.From(part.row, part.first);
    const int64_t depth = part.end - part.first;
    if (bytes_ != nullptr) {
      if (a.along_depth) return a.lines;
      CopyOriented(a, part.rows, depth, /*along_depth=*/true, {scratch_.a, a.lines.dtype, depth});
      return {scratch_.a, a.lines.dtype, depth};
    }
    if (a.along_depth && a.lines.dtype == kDTypeOf<T>) return a.lines;
    const Rows<T> copy = {scratch_.a, UnaliasedStride(StepsFor<T>(depth), kSize)};
    const int64_t step = PanelScratch<T>::kSpareElements / StepsFor<T>(depth);
    for (int64_t i = 0; i < part.rows; i += step) {
      CopyRows(a.From(i, 0), std::min(step, part.rows - i), depth, copy.From(i), scratch_.spare);
    }
    return {copy.data, kDTypeOf<T>, copy.stride};
  }

  const Tile<T>& tile_;
  const Tile<T>* const next_;
  PanelScratch<T>& scratch_;
  Worker& worker_;
  const GemmKernels<T>& kernels_ = std::get<GemmKernels<T>>(AllGemmKernels());
  const ByteKernels* const bytes_ = std::is_integral_v<T> ? FindByteKernels() : nullptr;
  const int64_t width_ = kernels_.panel_width;
  const int64_t part_rows_ = EvenPart(tile_.rows, kMostRows, kTileRows);
  const int64_t part_depth_ =
      EvenPart(tile_.depth, LeftBytes() / kSize / part_rows_ * kTermsPerStep<T>, kDepthMultiple);
  const int64_t block_depth_ = EvenPart(part_depth_, DeepestBlock(), kDepthMultiple);
};

}  // namespace

int64_t LeftBytes() {
  static const int64_t kBytes = std::clamp<int64_t>(sysconf(_SC_LEVEL2_CACHE_SIZE) * 2 / 5,
                                                    kMostLeftBytes / 2, kMostLeftBytes);
  return kBytes;
}

template <typename T>
bool SuitsPanels(const Tile<T>& tile) {
  // Dot products read b from the L1 cache again for each row.
  constexpr int64_t kMostRowsOfDots = 2;
  const bool few_dots =
      std::is_integral_v<T> || tile.rows <= kMostRowsOfDots || tile.cols <= tile.rows;
  if (tile.panels.rows.data == nullptr || (StreamsB(tile) && few_dots)) return false;
  if (std::is_integral_v<T>) {
    if (tile.rows > kSomeRows) return false;
    // Dot products are faster than interleaving b for so few rows.
    if (tile.b.along_depth) return tile.rows > (FindByteKernels() != nullptr ? 2 : 4);
    // A row or two gain only by the order in which b comes from memory.
    return tile.rows > 2 || tile.cols * tile.depth > LeftBytes();
  }
  // Each panel reads all of a again, and each part widens a narrow b again. In a tall tile that can
  // cost more than packing b anew, which is dearest if it must be transposed.
  constexpr int64_t kWidePanelBytes = 256;
  const bool wide = tile.panels.rows.stride * int64_t{sizeof(T)} >= kWidePanelBytes;
  if (wide && tile.b.along_depth && tile.b.lines.dtype == kDTypeOf<T>) return true;
  return tile.rows <= (wide || tile.b.along_depth ? 2 : 1) * kMostRows;
}

template <typename T>
bool MultiplyPanels(const Tile<T>& tile, const Tile<T>* next, PanelScratch<T>& scratch,
                    Worker& worker) {
  return PanelMultiplier<T>(tile, next, scratch, worker).Run();
}

template bool SuitsPanels(const Tile<double>&);
template bool SuitsPanels(const Tile<float>&);
template bool SuitsPanels(const Tile<int32_t>&);
template bool MultiplyPanels(const Tile<double>&, const Tile<double>*, PanelScratch<double>&,
                             Worker&);
template bool MultiplyPanels(const Tile<float>&, const Tile<float>*, PanelScratch<float>&, Worker&);
template bool MultiplyPanels(const Tile<int32_t>&, const Tile<int32_t>*, PanelScratch<int32_t>&,
                             Worker&);

}  // namespace matlane::kernels::cpu
