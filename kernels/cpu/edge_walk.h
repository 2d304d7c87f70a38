// Goes through the rows of an attention pattern in tiles of edges. Blocks are seen as their
// elements, and keys that are not kept are left out.

#ifndef MATLANE_KERNELS_CPU_EDGE_WALK_H_
#define MATLANE_KERNELS_CPU_EDGE_WALK_H_

#include <cstdint>

#include "kernels/attention.h"
#include "kernels/cpu/row_ranges.h"
#include "kernels/cpu/simd/edge_tiles.h"

namespace matlane::kernels::cpu {

// Heads of one batch element that share a member of the pattern, and go through it together.
struct HeadGroup {
  int64_t batch = 0;
  int64_t first = 0;
  int64_t count = 0;
};

class EdgeWalk {
 public:
  // The current tile. Each of the last three has an element for each edge, and padding.
  struct Arrays {
    int32_t offsets[EdgeTile::kCapacity + 1];
    // Counted from the tile's first.
    int32_t rows[EdgeTile::kCapacity + EdgeTile::kIdPadding];
    int32_t columns[EdgeTile::kCapacity + EdgeTile::kIdPadding];
    // Only for a graph.
    int32_t edge_ids[EdgeTile::kCapacity + EdgeTile::kIdPadding];
  };

  // `capacity` bounds a tile's edges and its rows. If `transposed`, the rows are keys.
  EdgeWalk(const Attention& op, bool transposed, HeadGroup heads, int64_t capacity, Arrays& arrays);

  // Rows count elements. The length includes keys that are not kept.
  int64_t LengthOf(int64_t row) const;
  bool IsLong(int64_t row) const { return LengthOf(row) > capacity_; }

  // The first of these rows, which is not long, and as many more as suit the L1 cache.
  EdgeTile TakeRows(RowRange rows);
  // Up to `capacity` of a row's edges, from `start` on.
  EdgeTile TakePart(int64_t row, int64_t start);

  // Whether a sample of the tile's columns are neighbours, whose rows the hardware prefetches.
  bool ComesInRuns() const {
    constexpr int kSample = 8;
    const int32_t* middle = arrays_.columns + tile_.edges() / 2;
    return middle[kSample] - middle[0] == kSample;
  }

 private:
  int64_t LineOf(int64_t row) const {
    return pattern_.block_rows == 1 ? row : row / pattern_.block_rows;
  }
  // Adds the tile's next row.
  void Append(int64_t row, int64_t start, int64_t count);
  // Pads the ids, with those that come next if they are known.
  EdgeTile Finish(int64_t first_entry);

  const Attention& op_;
  const Pattern& pattern_;
  const int64_t capacity_;
  // From the member's first row on.
  const int64_t* offsets_;
  // Null if all are kept.
  const uint8_t* row_keep_ = nullptr;
  const uint8_t* column_keep_ = nullptr;
  // Whether a tile's columns lie in the pattern as they are.
  bool plain_;
  Arrays& arrays_;
  EdgeTile tile_;
};

}  // namespace matlane::kernels::cpu

#endif  // MATLANE_KERNELS_CPU_EDGE_WALK_H_
