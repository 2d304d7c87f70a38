#ifndef MATLANE_KERNELS_CUDA_PLAN_LEVELS_H_
#define MATLANE_KERNELS_CUDA_PLAN_LEVELS_H_

#include <vector>

#include "kernels/cuda/plan/planner.h"

namespace matlane::kernels::cuda {

// Collects problems for one kernel that it must take in order, level after level. Those of one
// level share its launch.
template <typename Problem>
class LevelQueues {
 public:
  LevelQueues(Method method, Launcher<Problem>* launcher) : empty_(method, launcher) {}

  KernelQueue<Problem>& operator[](size_t level) {
    if (level >= levels_.size()) levels_.resize(level + 1, empty_);
    return levels_[level];
  }

  void Flush(Planner& planner) {
    for (KernelQueue<Problem>& level : levels_) level.Flush(planner);
  }

 private:
  KernelQueue<Problem> empty_;
  std::vector<KernelQueue<Problem>> levels_;
};

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_PLAN_LEVELS_H_
