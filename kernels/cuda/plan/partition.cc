#include "kernels/cuda/plan/partition.h"

#include <algorithm>
#include <vector>

namespace matlane::kernels::cuda {
namespace {

std::vector<Piece> Cut(const Segments& runs, int64_t piece_length) {
  std::vector<Piece> pieces;
  if (runs.offsets == nullptr && runs.length <= piece_length) return pieces;
  for (int64_t row = 0; row < runs.count; ++row) {
    const int64_t length = runs.Begin(row + 1) - runs.Begin(row);
    if (length <= piece_length) continue;
    for (int64_t index = 0; index * piece_length < length; ++index) pieces.push_back({row, index});
  }
  return pieces;
}

}  // namespace

Partition PartitionRuns(BatchMemory& memory, const Segments& runs, int64_t piece_length) {
  const BatchMemory::Key key = {"pieces", runs.offsets, runs.count, runs.length, piece_length};
  const auto pieces =
      memory.Derived(key, [&] { return Buffer::Adopt(Cut(runs, piece_length)); }).as<const Piece>();
  Partition partition = {.rows = runs.count,
                         .row_length = runs.length,
                         .piece_length = piece_length,
                         .pieces = memory.Constant(pieces),
                         .piece_count = std::ssize(pieces)};
  if (runs.offsets != nullptr) {
    partition.offsets = memory.Constant(std::span(runs.offsets, runs.count + 1));
  }
  for (const Piece& piece : pieces) {
    partition.most_pieces = std::max(partition.most_pieces, piece.index + 1);
  }
  return partition;
}

SparseRows PartitionPattern(BatchMemory& memory, const Pattern& pattern, int64_t count,
                            int64_t piece_elements) {
  const Segments rows = {.count = pattern.members * pattern.rows,
                         .offsets = pattern.offsets().data()};
  return {.partition = PartitionRuns(memory, rows, CeilDiv(piece_elements, pattern.block_cols)),
          .columns = memory.Constant(pattern.columns()),
          .member_rows = pattern.rows,
          .block_rows = pattern.block_rows,
          .block_cols = pattern.block_cols,
          .repeats = count / pattern.members};
}

}  // namespace matlane::kernels::cuda
