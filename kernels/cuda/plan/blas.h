// Turns plain matrix products into as few cuBLAS calls as possible.

#ifndef MATLANE_KERNELS_CUDA_PLAN_BLAS_H_
#define MATLANE_KERNELS_CUDA_PLAN_BLAS_H_

#include <optional>
#include <vector>

#include "kernels/cuda/plan/planner.h"

namespace matlane::kernels::cuda {

// A row-major matrix, or the transpose of one, for each member of a run.
struct BlasOperand {
  std::byte* data;
  bool transposed;
  int64_t leading;
  // From one member to the next, in elements.
  int64_t stride;
};

// `count` products y = alpha * a b of one shape, at regular strides.
struct BlasRun {
  DType input, output;
  bool tf32;
  // y is a temporary. Its distance from other memory is not known in the first planning pass.
  bool temporary;
  int64_t count, m, n, k;
  double alpha;
  BlasOperand a, b, y;
};

// The run for alpha * a b into p.y, if cuBLAS computes that as the primitive defines it. The rest
// of p's epilogue is not looked at.
std::optional<BlasRun> DescribeForBlas(const GemmProblem& p, bool allow_tf32);

// Whether the run's pointers could go into a grouped call. A breach there is a fault, not an error.
bool IsAlignedForGrouping(const BlasRun& run);

// Joins equal shapes into strided-batched calls, and what is left into grouped ones.
void PlanBlas(Planner& planner, std::vector<BlasRun> runs);

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_PLAN_BLAS_H_
