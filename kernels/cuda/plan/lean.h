// What the planning of the lean kernels shares.

#ifndef MATLANE_KERNELS_CUDA_PLAN_LEAN_H_
#define MATLANE_KERNELS_CUDA_PLAN_LEAN_H_

#include <algorithm>

#include "kernels/cuda/device/lean/problems.h"
#include "kernels/cuda/plan/planner.h"

namespace matlane::kernels::cuda {

inline bool IsLeanDType(DType dtype) { return AccumulatorOf(dtype) == DType::kFloat32; }

// The team that holds dense rows of `width` elements.
inline int LeanLanesFor(int64_t width) {
  return std::max(kQuad, LanesFor(CeilDiv(width, kLeanElements)));
}

// Whether a pattern for `count` dense members, with `threads` for each strand, has no blocks and
// keeps every count within kLeanLimit. Its pieces may be half of kLeanPiece long.
inline bool IsLeanPattern(const Pattern& pattern, int64_t count, int64_t threads) {
  const int64_t units = pattern.members * pattern.rows + pattern.entries() / (kLeanPiece / 4);
  return pattern.block_size() == 1 && pattern.entries() < kLeanLimit &&
         SatMul(units, SatMul(count / pattern.members, threads)) < kLeanLimit;
}

inline LeanRows LeanRowsOf(const SparseRows& rows) {
  const Partition& partition = rows.partition;
  return {.offsets = partition.offsets,
          .columns = rows.columns,
          .pieces = partition.pieces,
          .piece_count = static_cast<uint32_t>(partition.piece_count),
          .strands = static_cast<uint32_t>(rows.strands()),
          .piece_length = static_cast<int>(partition.piece_length),
          .repeats = Divisor(rows.repeats),
          .member_rows = Divisor(rows.member_rows)};
}

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_PLAN_LEAN_H_
