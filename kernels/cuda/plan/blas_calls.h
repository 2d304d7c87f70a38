// The three kinds of cuBLAS call.

#ifndef MATLANE_KERNELS_CUDA_PLAN_BLAS_CALLS_H_
#define MATLANE_KERNELS_CUDA_PLAN_BLAS_CALLS_H_

#include <limits>
#include <span>

#include "kernels/cuda/plan/planner.h"

namespace matlane::kernels::cuda {

// A run with this many members is worth a launch of its own.
inline constexpr int64_t kLoneMembers = 64;

// A row-major matrix, or the transpose of one, for each member of a run.
struct BlasOperand {
  Matrix AsMatrix(DType dtype) const {
    return {data, dtype, transposed ? 1 : leading, transposed ? leading : 1, stride};
  }

  std::byte* data;
  bool transposed;
  int64_t leading;
  // From one member to the next, in elements.
  int64_t stride;
  // The resident buffer that it lies in, or 0 for the batch's block. No stride may lead from one to
  // another: their distance is not known in the first planning pass.
  uintptr_t home;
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

// The most terms of a sum that one call may take. cuBLAS promises no order of summation, and one
// running float32 sum strays past this depth.
inline int64_t DepthPerCall(DType input) {
  return AccumulatorOf(input) == DType::kFloat32 ? 32'768 : std::numeric_limits<int>::max();
}

// A deeper run goes in slices of k, each added to y.
void PlanStrided(Planner& planner, const BlasRun& run);

// For these two, the runs have the same float types, fewer than kLoneMembers members each, a k
// within DepthPerCall, and pointers that are aligned for batching. A grouped call takes any shapes,
// but only one type for its inputs and outputs. A list takes one shape.
void PlanGrouped(Planner& planner, std::span<const BlasRun> runs);
void PlanListed(Planner& planner, std::span<const BlasRun> runs);

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_PLAN_BLAS_CALLS_H_
