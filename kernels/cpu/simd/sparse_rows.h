// The two shapes in which the sparse kernels take a part of a pattern.

#ifndef MATLANE_KERNELS_CPU_SIMD_SPARSE_ROWS_H_
#define MATLANE_KERNELS_CPU_SIMD_SPARSE_ROWS_H_

#include <cstdint>

namespace matlane::kernels::cpu {

// Whole rows of a pattern without blocks, each with its own columns. Arrays with an element per
// entry start at the first of these rows, whatever offsets[0] is.
struct RowBatch {
  // The most rows, and the most entries. Attention reads keys for a whole batch and then values,
  // and the longer it stays with one of them, the more of it is still cached when it comes again.
  static constexpr int64_t kCapacity = 32767;

  // How many entries ahead a dense row may be requested.
  static constexpr int64_t kLongestLookahead = 128;
  // How many more valid ids follow the batch's, for kernels that read ahead.
  static constexpr int64_t kColumnPadding = kLongestLookahead + 8;

  int64_t rows = 0;
  const int64_t* offsets = nullptr;
  const int32_t* columns = nullptr;
  // How many entries ahead to request dense rows, or 0 if they are likely to be near the core.
  // A kernel for wide rows may take half of it, so that the rows do not evict each other.
  int64_t lookahead = 0;
  // How many dense rows there are at least. A kernel may read from one of them into the next.
  int64_t dense_rows = 0;

  int64_t Begin(int64_t row) const { return offsets[row] - offsets[0]; }
  int64_t entries() const { return Begin(rows); }
};

class Lookahead;

// Rows that share a list of columns, so that each dense row loaded serves several of them. The
// limits keep those dense rows in the L1 cache at common widths.
struct Panel {
  static constexpr int64_t kMaxRows = 32;
  static constexpr int64_t kMaxColumns = 64;

  int64_t rows = 0;
  int64_t cols = 0;
  const int64_t* columns = nullptr;
  // For each row, a bit for each column where it has an entry. The rest are gaps. Null if there are
  // none.
  const uint64_t* masks = nullptr;
  // If set, what to request between the arithmetic.
  Lookahead* lookahead = nullptr;

  static uint64_t FirstBits(int64_t count) {
    return count == kMaxColumns ? ~uint64_t{0} : (uint64_t{1} << count) - 1;
  }
  uint64_t MaskOf(int64_t row) const { return masks != nullptr ? masks[row] : FirstBits(cols); }
};

}  // namespace matlane::kernels::cpu

#endif  // MATLANE_KERNELS_CPU_SIMD_SPARSE_ROWS_H_
