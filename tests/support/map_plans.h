// Short names for the maps' plans.

#ifndef MATLANE_TESTS_SUPPORT_MAP_PLANS_H_
#define MATLANE_TESTS_SUPPORT_MAP_PLANS_H_

#include <optional>

#include "graph/ops/operators.h"

namespace matlane::graph {

inline absl::StatusOr<Plan> PlanAdd(const Tensor& a, const Tensor& b,
                                    std::optional<DType> dtype = {}) {
  return PlanMap(MapFunction::kAdd, a, {.b = b, .dst_dtype = dtype});
}

inline absl::StatusOr<Plan> PlanMultiply(const Tensor& a, const Tensor& b,
                                         std::optional<DType> dtype = {}) {
  return PlanMap(MapFunction::kMultiply, a, {.b = b, .dst_dtype = dtype});
}

inline absl::StatusOr<Plan> PlanRelu(const Tensor& a, double negative_slope) {
  return PlanMap(MapFunction::kRelu, a, {.parameter = negative_slope});
}

inline absl::StatusOr<Plan> PlanGelu(const Tensor& a) { return PlanMap(MapFunction::kGelu, a); }

}  // namespace matlane::graph

#endif  // MATLANE_TESTS_SUPPORT_MAP_PLANS_H_
