// Packs a pattern into the tiles that the tensor-core kernels walk.

#ifndef MATLANE_KERNELS_CUDA_PLAN_PATTERN_TILES_H_
#define MATLANE_KERNELS_CUDA_PLAN_PATTERN_TILES_H_

#include "kernels/cuda/device/tiles/problems.h"
#include "kernels/cuda/plan/candidates.h"
#include "kernels/cuda/plan/planner.h"

namespace matlane::kernels::cuda {

// Adds a tile kernel to `candidates`, if the card has it, and the tiles of the pattern, which
// serves `count` dense members, are dense enough and worth the host's time.
void OfferTiles(Planner& planner, const Work& work, const Pattern& pattern, int64_t count,
                Route route, Candidates& candidates);

// For a pattern for which a tile kernel was offered.
PatternTiles TilesOf(BatchMemory& memory, const Pattern& pattern, int64_t count);

// A bound on the host memory that those two allocate.
int64_t HostBytesForTiles(const Pattern& pattern);

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_PLAN_PATTERN_TILES_H_
