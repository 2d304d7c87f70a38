// The three kinds of plain cuBLAS call.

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
  // Stands for the resident buffer or the block of temporaries that it lies in, or is 0 for the
  // batch's values. No stride may lead from one allocation to another.
  uintptr_t home;
};

// `count` products y = alpha * a b of one shape, at regular strides.
struct BlasRun {
  DType input, output;
  bool tf32;
  // y is a temporary.
  bool temporary;
  int64_t count, m, n, k;
  double alpha;
  BlasOperand a, b, y;
  // If not null, a row to add to each of y's. See plan/blas_bias.h.
  const void* bias;
};

cublasOperation_t OperationOf(const BlasOperand& operand);
cublasComputeType_t ComputeTypeOf(const BlasRun& run);
void* MemberOf(const BlasOperand& operand, DType dtype, int64_t member);

// Zeroes the runs' y, for a call that does not promise to ignore NaN there when beta is 0.
void PlanClearing(Planner& planner, std::span<const BlasRun> runs);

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
