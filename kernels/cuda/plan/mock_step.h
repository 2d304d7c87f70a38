#ifndef MATLANE_KERNELS_CUDA_PLAN_MOCK_STEP_H_
#define MATLANE_KERNELS_CUDA_PLAN_MOCK_STEP_H_

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "kernels/cuda/plan/routes.h"
#include "kernels/work.h"

namespace matlane::kernels::cuda {

// A step with the shape, alignment and pattern of a caller's, but operands of its own, on which
// routes are timed and compared. If those hold only -1, 0 and 1, a product's sums are exact, so
// that all routes must give the same result.
struct MockStep {
  struct Operand {
    DType dtype;
    // With those that come before the Ref.
    int64_t elements;
  };

  // Empty for a step that has no choice worth measuring.
  static std::optional<MockStep> Of(const Step& step);

  // It reads input i as operands[i], and writes output 0.
  Step step;
  std::vector<Operand> operands;
  Operand result;
  // The result's elements, which need not fill it.
  Extents shape;
  StridedView view;
  // How far two routes' results may lie apart.
  double tolerance = 0;
  // Those that might compute it. The first that does is the one that the others are held to.
  std::span<const Method> methods;
  // Equal for steps on one pattern, or on none, that should take the same route.
  std::vector<int64_t> form;
  // For people.
  std::string description;
};

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_PLAN_MOCK_STEP_H_
