// The plan that all map functions share. kernels/map_functions.h says what each computes.

#ifndef MATLANE_GRAPH_OPS_MAP_H_
#define MATLANE_GRAPH_OPS_MAP_H_

#include <optional>

#include "absl/status/statusor.h"
#include "graph/plan.h"
#include "kernels/map_functions.h"

namespace matlane::graph {

struct MapOptions {
  // For a function of two operands.
  std::optional<Tensor> b;
  // For a function that has one, such as ReLU's slope.
  double parameter = 0;
  // For a function of two operands, which then both count as plain numbers.
  std::optional<DType> dst_dtype;
};

absl::StatusOr<Plan> PlanMap(kernels::MapFunction function, const Tensor& a,
                             const MapOptions& options = {});

}  // namespace matlane::graph

#endif  // MATLANE_GRAPH_OPS_MAP_H_
