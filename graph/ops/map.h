// The plan that all map functions share. kernels/map_functions.h says what each computes.

#ifndef MATLANE_GRAPH_OPS_MAP_H_
#define MATLANE_GRAPH_OPS_MAP_H_

#include <optional>

#include "absl/status/statusor.h"
#include "graph/plan.h"
#include "kernels/map_functions.h"

namespace matlane::graph {

// What a function takes beside its first operand, in the order of ElementwiseRequest's fields.
struct MapOptions {
  std::optional<Tensor> b;
  // Such as ReLU's slope.
  double parameter = 0;
  // For a function of two operands, which then both count as plain numbers of this float dtype.
  std::optional<DType> dst_dtype;
  std::optional<Tensor> condition;
  std::optional<Tensor> min;
  std::optional<Tensor> max;
  Approximation approximate = Approximation::kNone;
};

absl::StatusOr<Plan> PlanMap(kernels::MapFunction function, const Tensor& a,
                             const MapOptions& options = {});

}  // namespace matlane::graph

#endif  // MATLANE_GRAPH_OPS_MAP_H_
