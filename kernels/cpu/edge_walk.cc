#include "kernels/cpu/edge_walk.h"

#include <algorithm>
#include <numeric>

namespace matlane::kernels::cpu {
namespace {

// Rows that a tile has gathered are read again, and so many are still near the core.
constexpr int64_t kUsualEdges = 128;

}  // namespace

EdgeWalk::EdgeWalk(const Attention& op, bool transposed, HeadGroup heads, int64_t capacity,
                   Arrays& arrays)
    : op_(op),
      pattern_(*op.pattern),
      capacity_(capacity),
      offsets_(pattern_.offsets().data() + op.MemberOf(heads.batch, heads.first) * pattern_.rows),
      arrays_(arrays),
      tile_{0, arrays.offsets, heads.count} {
  if (op.key_keep != nullptr && transposed) {
    row_keep_ = op.key_keep + heads.batch * pattern_.rows * pattern_.block_rows;
  } else if (op.key_keep != nullptr) {
    column_keep_ = op.key_keep + heads.batch * pattern_.cols * pattern_.block_cols;
  }
  plain_ = pattern_.block_size() == 1 && op.key_keep == nullptr;
  arrays.offsets[0] = 0;
}

int64_t EdgeWalk::LengthOf(int64_t row) const {
  if (row_keep_ != nullptr && row_keep_[row] == 0) return 0;
  const int64_t* line = offsets_ + LineOf(row);
  return (line[1] - line[0]) * pattern_.block_cols;
}

EdgeTile EdgeWalk::TakeRows(RowRange rows) {
  tile_.rows = 0;
  const int64_t end = std::min(rows.end, rows.first + capacity_);
  for (int64_t row = rows.first; row < end && tile_.edges() < kUsualEdges; ++row) {
    const int64_t length = LengthOf(row);
    if (tile_.edges() + length > capacity_) break;
    Append(row, 0, length);
  }
  return Finish(offsets_[LineOf(rows.first)]);
}

EdgeTile EdgeWalk::TakePart(int64_t row, int64_t start) {
  tile_.rows = 0;
  Append(row, start, std::min(capacity_, LengthOf(row) - start));
  return Finish(offsets_[LineOf(row)] + start);
}

void EdgeWalk::Append(int64_t row, int64_t start, int64_t count) {
  const int64_t first = tile_.edges();
  int64_t end = first + count;
  if (!plain_) {
    const int64_t side = pattern_.block_cols;
    const int32_t* block = pattern_.columns().data() + offsets_[LineOf(row)] + start / side;
    end = first;
    for (int64_t j = start % side; count > 0; j = 0, ++block) {
      for (; j < side && count > 0; ++j, --count) {
        const int64_t column = *block * side + j;
        arrays_.columns[end] = static_cast<int32_t>(column);
        end += column_keep_ == nullptr || column_keep_[column] != 0 ? 1 : 0;
      }
    }
  }
  // In whole runs, which spill into the padding.
  constexpr int64_t kRun = 16;
  static_assert(kRun <= EdgeTile::kIdPadding);
  for (int64_t e = first; e < end; e += kRun) {
    std::fill_n(arrays_.rows + e, kRun, static_cast<int32_t>(tile_.rows));
  }
  arrays_.offsets[++tile_.rows] = static_cast<int32_t>(end);
}

EdgeTile EdgeWalk::Finish(int64_t first_entry) {
  const int64_t padded = tile_.edges() + EdgeTile::kIdPadding;
  const auto pad = [&](int32_t* ids, int64_t from) { std::fill(ids + from, ids + padded, 0); };
  pad(arrays_.rows, tile_.edges());
  if (!plain_) {
    pad(arrays_.columns, tile_.edges());
    return tile_;
  }
  const int64_t known = std::min(padded, pattern_.entries() - first_entry);
  std::copy_n(pattern_.columns().data() + first_entry, known, arrays_.columns);
  pad(arrays_.columns, known);
  if (op_.edge_ids != nullptr) {
    std::copy_n(op_.edge_ids + first_entry, known, arrays_.edge_ids);
  } else if (op_.graph) {
    std::iota(arrays_.edge_ids, arrays_.edge_ids + known, static_cast<uint32_t>(first_entry));
  }
  pad(arrays_.edge_ids, known);
  return tile_;
}

}  // namespace matlane::kernels::cpu
