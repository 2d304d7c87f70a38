#ifndef MATLANE_KERNELS_CUDA_PLAN_ROUTE_TRIAL_H_
#define MATLANE_KERNELS_CUDA_PLAN_ROUTE_TRIAL_H_

#include <vector>

#include "absl/status/statusor.h"
#include "kernels/cuda/plan/batch_plan.h"
#include "kernels/cuda/plan/mock_step.h"

namespace matlane::kernels::cuda {

struct RouteTiming {
  Route route;
  double seconds;
};

// Runs the mock on each route that the planners allow it, and gives those whose results agree, the
// fastest first. A route that is refused or disagrees is counted in `log` as refused.
//
// It uses only memory that is free, and leaves nothing behind. An error means that nothing could be
// learnt, and concerns no caller unless it is UNAVAILABLE.
absl::StatusOr<std::vector<RouteTiming>> TimeRoutes(const MockStep& mock,
                                                    const PlanSettings& settings, Context& context,
                                                    RouteLog& log);

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_PLAN_ROUTE_TRIAL_H_
