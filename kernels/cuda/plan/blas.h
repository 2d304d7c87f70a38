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

// Whether every member's pointers are aligned to 16 bytes. A pointer-array or grouped call cannot
// see its pointers when it picks a kernel, and a misaligned one poisons the process.
bool IsAlignedForBatching(const BlasRun& run);

// Joins `run` to the last of `runs`, if it continues that one's strides.
void AppendRun(std::vector<BlasRun>& runs, const BlasRun& run);

// For runs from AppendRun. Stacks products that share b, joins equal shapes into strided-batched
// calls, and what is left into pointer-array or grouped ones. Runs with a bias are only stacked.
void PlanBlas(Planner& planner, std::vector<BlasRun> runs);

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_PLAN_BLAS_H_
