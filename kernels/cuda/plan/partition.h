#ifndef MATLANE_KERNELS_CUDA_PLAN_PARTITION_H_
#define MATLANE_KERNELS_CUDA_PLAN_PARTITION_H_

#include "kernels/cuda/device/problems.h"
#include "kernels/cuda/plan/batch_memory.h"
#include "kernels/primitives.h"

namespace matlane::kernels::cuda {

// `count` runs of entries, by the host's offsets from `first` on, or without those all of `length`.
struct Runs {
  int64_t count = 0;
  Buffer offsets;
  int64_t first = 0;
  int64_t length = 0;
};

// Cuts the runs that are longer than `piece_length`. The cuts depend on nothing else in the batch,
// so neither does the order of any sum.
Partition PartitionRuns(BatchMemory& memory, const Runs& runs, int64_t piece_length);

// The rows of a pattern for `count` dense members, in pieces of about `piece_elements` per strand.
SparseRows PartitionPattern(BatchMemory& memory, const Pattern& pattern, int64_t count,
                            int64_t piece_elements);

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_PLAN_PARTITION_H_
