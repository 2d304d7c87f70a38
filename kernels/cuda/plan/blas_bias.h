// Products to which cuBLASLt adds a bias.

#ifndef MATLANE_KERNELS_CUDA_PLAN_BLAS_BIAS_H_
#define MATLANE_KERNELS_CUDA_PLAN_BLAS_BIAS_H_

#include <optional>
#include <span>

#include "kernels/cuda/plan/blas_calls.h"

namespace matlane::kernels::cuda {

// The run for p, if its whole epilogue adds one row, and cuBLASLt can do that. The row may be p's
// bias, its c, or an operand of `chain`, which stands for p's own.
//
// Activations stay with the epilogue kernel: the library's GELU is the tanh form, and nothing says
// what its ReLU makes of NaN.
std::optional<BlasRun> DescribeWithBias(const GemmProblem& p, std::span<const ChainLink> chain,
                                        bool allow_tf32);

// A call for each member of these runs.
void PlanWithBias(Planner& planner, std::span<const BlasRun> runs);

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_PLAN_BLAS_BIAS_H_
