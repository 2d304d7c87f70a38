#ifndef MATLANE_KERNELS_CUDA_PLAN_ELEMENTWISE_H_
#define MATLANE_KERNELS_CUDA_PLAN_ELEMENTWISE_H_

#include "kernels/cuda/plan/planner.h"

namespace matlane::kernels::cuda {

// Collects problems for the Map kernel.
class MapQueue {
 public:
  // The axes may be in any order. They are sorted, and joined where the strides allow.
  void Add(Planner& planner, DType arithmetic, MapProblem problem, std::vector<ChainLink> chain);

  // Copies `count` matrices of one dtype, or writes zeros if `from` has no data.
  void AddCopy(const Matrix& from, const Matrix& to, int64_t count, int64_t rows, int64_t cols);

  // The same through a product's chain. `from` has to's dtype or its arithmetic's.
  void AddChain(Planner& planner, const Matrix& from, std::vector<ChainLink> chain,
                const Matrix& to, int64_t count, int64_t rows, int64_t cols);

  void Flush(Planner& planner) { queue_.Flush(planner); }

 private:
  void Queue(DType arithmetic, const MapProblem& problem);

  KernelQueue<MapProblem> queue_{Method::kMap, LaunchMap};
};

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_PLAN_ELEMENTWISE_H_
