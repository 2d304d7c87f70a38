// The problems and launchers of Spmm's max and min, and of the sparse products with Ties.

#ifndef MATLANE_KERNELS_CUDA_DEVICE_AGGREGATION_PROBLEMS_H_
#define MATLANE_KERNELS_CUDA_DEVICE_AGGREGATION_PROBLEMS_H_

#include "kernels/cuda/device/launchers.h"

namespace matlane::kernels::cuda {

// It counts the ties if `factors` is absent. The sum's kernel merges its pieces.
struct SpmmTiesProblem : SpmmProblem {
  Matrix extremes, factors;
};

struct SddmmTiesProblem : SddmmProblem {
  Matrix extremes;
};

// The dtype is that of the operands.
Launcher<SpmmProblem> LaunchSpmmExtreme, LaunchSpmmExtremeMerge;
Launcher<SpmmTiesProblem> LaunchSpmmTies;
Launcher<SddmmTiesProblem> LaunchSddmmTies;

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_DEVICE_AGGREGATION_PROBLEMS_H_
