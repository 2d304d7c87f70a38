#ifndef MATLANE_KERNELS_CUDA_PLAN_CANDIDATES_H_
#define MATLANE_KERNELS_CUDA_PLAN_CANDIDATES_H_

#include <algorithm>
#include <vector>

#include "kernels/cuda/plan/routes.h"

namespace matlane::kernels::cuda {

// The own kernels that can compute a step.
struct Candidates {
  explicit Candidates(Method general) : all{general}, preferred(general) {}

  // The last one that `suits` the step is preferred.
  void Add(Method method, bool suits = true) {
    all.insert(all.begin(), method);
    if (suits) preferred = method;
  }

  // The one to take, for operands of `dtype`.
  Method Pick(const Routing& routing, DType dtype) const {
    for (const Method wanted : {routing.demanded.value_or(preferred), preferred}) {
      if (std::ranges::count(all, wanted) > 0 && routing.Allows({wanted, dtype})) return wanted;
    }
    return all.back();
  }

  // The most specialised first.
  std::vector<Method> all;
  // Reasoned from the step alone, so that the order of its sums never depends on its batch.
  Method preferred;
};

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_PLAN_CANDIDATES_H_
