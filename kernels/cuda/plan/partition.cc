#include "kernels/cuda/plan/partition.h"

#include <algorithm>
#include <vector>

namespace matlane::kernels::cuda {
namespace {

// The pieces, and the most that one run has.
BatchMemory::Derivation Cut(const Runs& runs, int64_t piece_length) {
  if (runs.offsets.size() == 0 && runs.length <= piece_length) return {};
  const auto offsets = runs.offsets.as<const int64_t>().subspan(runs.first);
  std::vector<Piece> pieces;
  int64_t most = 0;
  for (int64_t row = 0; row < runs.count; ++row) {
    const int64_t length = offsets.empty() ? runs.length : offsets[row + 1] - offsets[row];
    if (length <= piece_length) continue;
    const int64_t count = CeilDiv(length, piece_length);
    for (int64_t index = 0; index < count; ++index) pieces.push_back({row, index});
    most = std::max(most, count);
  }
  return {Buffer::Adopt(std::move(pieces)), most};
}

}  // namespace

Partition PartitionRuns(BatchMemory& memory, const Runs& runs, int64_t piece_length) {
  const bool uniform = runs.offsets.size() == 0;
  const DerivedKey key = {"cuda pieces",
                          {uniform ? runs.length : runs.first, runs.count, piece_length}};
  const BatchMemory::Derivation& pieces =
      memory.Derived(key, runs.offsets, {}, [&] { return Cut(runs, piece_length); });
  return {.rows = runs.count,
          .offsets = uniform ? nullptr : memory.Constant<int64_t>(runs.offsets) + runs.first,
          .row_length = runs.length,
          .piece_length = piece_length,
          .pieces = memory.Constant<Piece>(pieces.array),
          .piece_count = pieces.array.size() / int64_t{sizeof(Piece)},
          .most_pieces = pieces.summary};
}

SparseRows PartitionPattern(BatchMemory& memory, const Pattern& pattern, int64_t count,
                            int64_t piece_elements) {
  const Runs rows = {.count = pattern.members * pattern.rows, .offsets = pattern.offset_buffer};
  return {.partition = PartitionRuns(memory, rows, CeilDiv(piece_elements, pattern.block_cols)),
          .columns = memory.Constant<int32_t>(pattern.column_buffer),
          .member_rows = pattern.rows,
          .block_rows = pattern.block_rows,
          .block_cols = pattern.block_cols,
          .repeats = count / pattern.members};
}

}  // namespace matlane::kernels::cuda
