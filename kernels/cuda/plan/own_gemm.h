// Plans products on the own kernels, which apply all of a Gemm's epilogue but its chain.

#ifndef MATLANE_KERNELS_CUDA_PLAN_OWN_GEMM_H_
#define MATLANE_KERNELS_CUDA_PLAN_OWN_GEMM_H_

#include "kernels/cuda/device/tiles/problems.h"
#include "kernels/cuda/plan/candidates.h"
#include "kernels/cuda/plan/planner.h"

namespace matlane::kernels::cuda {

class OwnGemm {
 public:
  explicit OwnGemm(Planner& planner) : planner_(planner) {}

  Candidates CandidatesFor(const GemmProblem& p) const;
  // `method` is one of those.
  void Add(Method method, GemmProblem p);
  void Flush();

 private:
  Planner& planner_;
  KernelQueue<GemmProblem> tiled_{Method::kGemmTiled, LaunchGemmTiled};
  KernelQueue<GemmProblem> dots_{Method::kGemmDot, LaunchGemmDot};
  KernelQueue<GemmProblem> wide_{Method::kGemmWideMma, LaunchGemmWideMma};
  KernelQueue<GemmProblem> thin_{Method::kGemmThinMma, LaunchGemmThinMma};
};

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_PLAN_OWN_GEMM_H_
