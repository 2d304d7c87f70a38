#ifndef MATLANE_KERNELS_PATTERN_H_
#define MATLANE_KERNELS_PATTERN_H_

#include <cstdint>
#include <span>

#include "matlane/buffer.h"

namespace matlane::kernels {

// Where a batch of sparse matrices has entries. Every sparse layout lowers to this one form, which
// is shared as std::shared_ptr<const Pattern> and was validated when it was made.
//
// An entry is a dense block_rows x block_cols block, and `rows`, `cols` and the column ids count
// blocks. The members' rows are stacked: row r of member b has the entries from
// offsets()[b * rows + r] up to the next offset, with strictly rising column ids below `cols`.
// Element (i, j) of entry e has its value at e * block_size() + i * block_cols + j.
struct Pattern {
  int64_t members = 1;
  int64_t rows = 0;
  int64_t cols = 0;
  int64_t block_rows = 1;
  int64_t block_cols = 1;
  Buffer offset_buffer;
  Buffer column_buffer;

  std::span<const int64_t> offsets() const { return offset_buffer.as<const int64_t>(); }
  std::span<const int32_t> columns() const { return column_buffer.as<const int32_t>(); }
  int64_t entries() const { return offsets().back(); }
  int64_t block_size() const { return block_rows * block_cols; }
  int64_t value_count() const { return entries() * block_size(); }
};

}  // namespace matlane::kernels

#endif  // MATLANE_KERNELS_PATTERN_H_
