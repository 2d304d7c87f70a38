// Turns plain matrix products into as few cuBLAS calls as possible.

#ifndef MATLANE_KERNELS_CUDA_PLAN_BLAS_H_
#define MATLANE_KERNELS_CUDA_PLAN_BLAS_H_

#include <optional>
#include <vector>

#include "kernels/cuda/plan/blas_calls.h"
#include "kernels/cuda/plan/planner.h"

namespace matlane::kernels::cuda {

// The run for alpha * a b into p.y, if cuBLAS computes that as the primitive defines it. The rest
// of p's epilogue is not looked at.
std::optional<BlasRun> DescribeForBlas(const GemmProblem& p, bool allow_tf32);

// Whether the run's pointers could go into a grouped call. A breach there is a fault, not an error.
bool IsAlignedForGrouping(const BlasRun& run);

// Stacks products that share b, joins equal shapes into strided-batched calls, and what is left
// into pointer-array or grouped ones.
void PlanBlas(Planner& planner, std::vector<BlasRun> runs);

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_PLAN_BLAS_H_
