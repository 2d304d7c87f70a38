#ifndef MATLANE_KERNELS_CUDA_PLAN_ELEMENTWISE_H_
#define MATLANE_KERNELS_CUDA_PLAN_ELEMENTWISE_H_

#include "kernels/cuda/device/lean/problems.h"
#include "kernels/cuda/plan/planner.h"

namespace matlane::kernels::cuda {

// Collects problems for the Map kernel and its lean form.
class MapQueue {
 public:
  // The axes may be in any order. They are sorted, and joined where the strides allow.
  void Add(Planner& planner, DType arithmetic, MapProblem problem, std::vector<ChainLink> chain);

  // Copies `count` matrices of one dtype, or writes zeros if `from` has no data.
  void AddCopy(const Matrix& from, const Matrix& to, int64_t count, int64_t rows, int64_t cols);

  // The same through a product's chain. `from` has to's dtype or its arithmetic's.
  void AddChain(Planner& planner, const Matrix& from, std::vector<ChainLink> chain,
                const Matrix& to, int64_t count, int64_t rows, int64_t cols);

  // Takes all that follows the product in `p`, from its unrounded `sums` to the end of `chain`, if
  // the lean kernel can. p's own chain is not looked at.
  bool TryAddEpilogue(Planner& planner, const GemmProblem& p, const Matrix& sums,
                      const std::vector<ChainLink>& chain);

  void Flush(Planner& planner) {
    general_.Flush(planner);
    lean_.Flush(planner);
  }

 private:
  // For a simplified problem.
  void Queue(DType arithmetic, const MapProblem& problem, bool lean);

  KernelQueue<MapProblem> general_{Method::kMap, LaunchMap};
  KernelQueue<LeanMapProblem> lean_{Method::kMapLean, LaunchMapLean};
};

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_PLAN_ELEMENTWISE_H_
