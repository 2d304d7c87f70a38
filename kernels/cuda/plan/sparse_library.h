#ifndef MATLANE_KERNELS_CUDA_PLAN_SPARSE_LIBRARY_H_
#define MATLANE_KERNELS_CUDA_PLAN_SPARSE_LIBRARY_H_

#include <vector>

#include "kernels/cuda/plan/elementwise.h"
#include "kernels/cuda/plan/planner.h"

namespace matlane::kernels::cuda {

// Plans Sddmm and Spmm on cuSPARSE. A pattern's members are joined block-diagonally into one call,
// and members that share a pattern get a call each.
class SparseLibrary {
 public:
  explicit SparseLibrary(Planner& planner) : planner_(planner) {}

  // Takes a problem with `count` dense members, if cuSPARSE is wanted for it and is known to
  // compute it correctly. The problem's `rows` is not looked at.
  bool TryAdd(const Pattern& pattern, int64_t count, const SddmmProblem& p);
  bool TryAdd(const Pattern& pattern, int64_t count, const SpmmProblem& p);

  void Flush();

 private:
  Planner& planner_;
  // cuSPARSE adds to its result, so that starts as c, or as zeros: beta = 0 may not hide NaN.
  MapQueue starts_;
  std::vector<Command> calls_;
};

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_PLAN_SPARSE_LIBRARY_H_
