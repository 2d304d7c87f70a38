// Plans Sddmm and Spmm on the own kernels. A problem's `rows`, and all that follows from the choice
// of a kernel, are not looked at.

#ifndef MATLANE_KERNELS_CUDA_PLAN_OWN_SPARSE_H_
#define MATLANE_KERNELS_CUDA_PLAN_OWN_SPARSE_H_

#include "kernels/cuda/device/aggregation_problems.h"
#include "kernels/cuda/device/lean/problems.h"
#include "kernels/cuda/device/tiles/problems.h"
#include "kernels/cuda/plan/candidates.h"
#include "kernels/cuda/plan/planner.h"

namespace matlane::kernels::cuda {

class OwnSddmm {
 public:
  explicit OwnSddmm(Planner& planner) : planner_(planner) {}

  Candidates CandidatesFor(const Work& work, const Sddmm& op, const SddmmProblem& p) const;
  // `method` is one of those.
  void Add(Method method, const Work& work, const Sddmm& op, const SddmmProblem& p);
  void Flush();

 private:
  void AddGeneral(const Work& work, const Sddmm& op, SddmmProblem p);
  void AddLean(const Sddmm& op, const SddmmProblem& p);
  void AddTiles(const Sddmm& op, const SddmmProblem& p);

  Planner& planner_;
  KernelQueue<SddmmProblem> general_{Method::kSddmm, LaunchSddmm};
  KernelQueue<SddmmTiesProblem> ties_{Method::kSddmmTies, LaunchSddmmTies};
  KernelQueue<LeanSddmmProblem> lean_{Method::kSddmmLean, LaunchSddmmLean};
  KernelQueue<SddmmMmaProblem> tiles_{Method::kSddmmMma, LaunchSddmmMma};
};

class OwnSpmm {
 public:
  explicit OwnSpmm(Planner& planner) : planner_(planner) {}

  static Candidates CandidatesFor(const Spmm& op, const SpmmProblem& p);
  // `method` is one of those.
  void Add(Method method, const Work& work, const Spmm& op, SpmmProblem p);
  void Flush();

 private:
  void AddGeneral(Method method, const Work& work, const Spmm& op, SpmmProblem p);
  void AddLean(const SpmmProblem& p);

  Planner& planner_;
  KernelQueue<SpmmProblem> general_{Method::kSpmm, LaunchSpmm};
  KernelQueue<SpmmTiesProblem> ties_{Method::kSpmmTies, LaunchSpmmTies};
  KernelQueue<LeanSpmmProblem> lean_{Method::kSpmmLean, LaunchSpmmLean};
  KernelQueue<SpmmProblem> merges_{Method::kSpmmMerge, LaunchSpmmMerge};
  KernelQueue<SpmmProblem> extremes_{Method::kSpmmExtreme, LaunchSpmmExtreme};
  KernelQueue<SpmmProblem> extreme_merges_{Method::kSpmmExtremeMerge, LaunchSpmmExtremeMerge};
};

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_PLAN_OWN_SPARSE_H_
