#include "kernels/cuda/plan/pattern_tiles.h"

#include <algorithm>
#include <iterator>
#include <span>
#include <vector>

namespace matlane::kernels::cuda {
namespace {

// The mean number of elements in a tile from which a tile kernel is a candidate, and from which it
// is preferred. By counts of instructions, it draws level with a lean kernel at about 1/11 full.
constexpr int64_t kLeastTileElements = kOwnTokens * kTileTokens / 32;
constexpr int64_t kPreferredTileElements = kOwnTokens * kTileTokens / 8;
// Packing an entry takes the host longer than the card takes for this many elements.
constexpr int64_t kLeastElementsPerPackedEntry = 64;
// So many windows show that a pattern is too sparse, before all are read.
constexpr int64_t kSampledWindows = 16;

// The tiles come first in their array, and then PatternTiles::first_tiles.
struct alignas(kVectorBytes) TileWords {
  int64_t words[kVectorBytes / sizeof(int64_t)];
};

int64_t WindowCount(const Pattern& pattern) {
  return pattern.members * CeilDiv(pattern.rows * pattern.block_rows, kOwnTokens);
}

// The rows of blocks, or lines, that reach into a window.
class PatternWindow {
 public:
  PatternWindow(const Pattern& pattern, int64_t index) : pattern_(pattern) {
    const int64_t rows = pattern.rows * pattern.block_rows;
    const int64_t windows = CeilDiv(rows, kOwnTokens);
    const int64_t within_member = index % windows * kOwnTokens;
    first_row_ = index / windows * rows + within_member;
    end_row_ = first_row_ + std::min<int64_t>(kOwnTokens, rows - within_member);
    first_line_ = first_row_ / pattern.block_rows;
    end_line_ = CeilDiv(end_row_, pattern.block_rows);
    columns_ = ColumnsOf(first_line_, end_line_);
  }

  int64_t tiles() const { return CeilDiv(width(), kTileTokens); }

  int64_t Elements() const {
    int64_t entries = 0;
    for (int64_t row = first_row_; row < end_row_; ++row) {
      entries += std::ssize(Line(row / pattern_.block_rows));
    }
    return entries * pattern_.block_cols;
  }

  // Into tiles() tiles that hold zeros.
  void Pack(PatternTile* to) const {
    const int64_t block_cols = pattern_.block_cols;
    for (int64_t i = 0; i < tiles() * kTileTokens; ++i) {
      to[i / kTileTokens].columns[i % kTileTokens] =
          i < width() ? columns_[i / block_cols] * block_cols + i % block_cols : -1;
    }
    for (int64_t row = first_row_; row < end_row_; ++row) {
      const int64_t token = row - first_row_;
      if (token > 0 && row % pattern_.block_rows != 0) {
        for (int64_t i = 0; i < tiles(); ++i) to[i].masks[token] = to[i].masks[token - 1];
        continue;
      }
      int64_t place = 0;
      for (const int32_t column : Line(row / pattern_.block_rows)) {
        while (columns_[place] != column) ++place;
        for (int64_t i = place * block_cols; i < (place + 1) * block_cols; ++i) {
          to[i / kTileTokens].masks[token] |= 1U << i % kTileTokens;
        }
      }
    }
  }

 private:
  int64_t width() const { return std::ssize(columns_) * pattern_.block_cols; }

  std::span<const int32_t> Line(int64_t line) const {
    const auto offsets = pattern_.offsets();
    return pattern_.columns().subspan(offsets[line], offsets[line + 1] - offsets[line]);
  }

  // Merging in halves takes linear time where the lines share their columns.
  std::vector<int32_t> ColumnsOf(int64_t first, int64_t end) const {
    if (end - first == 1) return {Line(first).begin(), Line(first).end()};
    const int64_t middle = (first + end) / 2;
    const std::vector<int32_t> upper = ColumnsOf(first, middle);
    const std::vector<int32_t> lower = ColumnsOf(middle, end);
    std::vector<int32_t> both;
    both.reserve(upper.size() + lower.size());
    std::ranges::set_union(upper, lower, std::back_inserter(both));
    return both;
  }

  const Pattern& pattern_;
  // With the members stacked.
  int64_t first_row_, end_row_;
  int64_t first_line_, end_line_;
  // Of blocks, rising.
  std::vector<int32_t> columns_;
};

// The tiles of every `step`th window; or -1, if they are too sparse or one window has too many.
int64_t CountTiles(const Pattern& pattern, int64_t step) {
  int64_t tiles = 0;
  int64_t elements = 0;
  for (int64_t index = step / 2; index < WindowCount(pattern); index += step) {
    const PatternWindow window(pattern, index);
    if (window.tiles() * kTileTokens > kMostWalkedTokens) return -1;
    tiles += window.tiles();
    elements += window.Elements();
  }
  return elements >= tiles * kLeastTileElements ? tiles : -1;
}

const BatchMemory::Derivation& DerivedFromPattern(
    BatchMemory& memory, const char* name, const Pattern& pattern,
    absl::FunctionRef<BatchMemory::Derivation()> make) {
  const DerivedKey key = {name,
                          {pattern.members, pattern.rows, pattern.block_rows, pattern.block_cols}};
  return memory.Derived(key, pattern.column_buffer, pattern.offset_buffer, make);
}

int64_t TileCount(BatchMemory& memory, const Pattern& pattern) {
  const auto count = [&]() -> BatchMemory::Derivation {
    const int64_t step = WindowCount(pattern) / kSampledWindows;
    return {.summary = step > 1 && CountTiles(pattern, step) < 0 ? -1 : CountTiles(pattern, 1)};
  };
  return DerivedFromPattern(memory, "cuda tile count", pattern, count).summary;
}

Buffer PackTiles(const Pattern& pattern, int64_t tile_count) {
  const int64_t windows = WindowCount(pattern);
  const int64_t bytes = tile_count * sizeof(PatternTile) + (windows + 1) * sizeof(int64_t);
  std::vector<TileWords> array(CeilDiv(bytes, kVectorBytes));
  auto* tiles = reinterpret_cast<PatternTile*>(array.data());
  auto* first_tiles = reinterpret_cast<int64_t*>(tiles + tile_count);
  for (int64_t index = 0; index < windows; ++index) {
    const PatternWindow window(pattern, index);
    window.Pack(tiles + first_tiles[index]);
    first_tiles[index + 1] = first_tiles[index] + window.tiles();
  }
  return Buffer::Adopt(std::move(array));
}

// A tile names its columns in 32 bits, and a window without entries would still take a block.
bool MayHaveTiles(const Pattern& pattern) {
  return SatMul(pattern.cols, pattern.block_cols) < int64_t{1} << 30 &&
         pattern.value_count() >= SatMul(WindowCount(pattern), kLeastTileElements);
}

}  // namespace

void OfferTiles(Planner& planner, const Work& work, const Pattern& pattern, int64_t count,
                Route route, Candidates& candidates) {
  if (!IsHalf(route.dtype) || !planner.routing.Allows(route) || !MayHaveTiles(pattern)) return;
  // A reproducible call gives the same bits whether or not its pattern is resident.
  const bool worth_packing =
      work.reproducible || planner.routing.as_if_large ||
      ResidentStorage(pattern.column_buffer) != nullptr ||
      SatMul(pattern.block_size(), count / pattern.members) >= kLeastElementsPerPackedEntry;
  if (!worth_packing) return;
  const int64_t tiles = TileCount(planner.memory, pattern);
  if (tiles < 0) return;
  candidates.Add(route.method, pattern.value_count() >= tiles * kPreferredTileElements);
}

PatternTiles TilesOf(BatchMemory& memory, const Pattern& pattern, int64_t count) {
  const int64_t tile_count = TileCount(memory, pattern);
  const auto pack = [&]() -> BatchMemory::Derivation { return {PackTiles(pattern, tile_count)}; };
  const auto* tiles =
      memory.Constant<PatternTile>(DerivedFromPattern(memory, "cuda tiles", pattern, pack).array);
  return {.tiles = tiles,
          .first_tiles = reinterpret_cast<const int64_t*>(tiles + tile_count),
          .members = pattern.members,
          .repeats = count / pattern.members,
          .rows = pattern.rows * pattern.block_rows};
}

int64_t HostBytesForTiles(const Pattern& pattern) {
  if (!MayHaveTiles(pattern)) return 0;
  const int64_t windows = WindowCount(pattern);
  // At worst, no two entries of a window share their columns.
  const int64_t windows_per_block = CeilDiv(pattern.block_rows - 1, kOwnTokens) + 1;
  const int64_t columns = SatMul(pattern.entries() * pattern.block_cols, windows_per_block);
  const int64_t tiles =
      std::min(columns / kTileTokens + windows, pattern.value_count() / kLeastTileElements);
  // Merging holds a window's columns up to twice.
  const int64_t merged = 2 * std::min(pattern.entries(), 2 * kOwnTokens * pattern.cols);
  return SatAdd(SatMul(tiles, sizeof(PatternTile)), (windows + 2) * sizeof(int64_t),
                merged * sizeof(int32_t));
}

}  // namespace matlane::kernels::cuda
