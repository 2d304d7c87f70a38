#ifndef MATLANE_GRAPH_PLAN_H_
#define MATLANE_GRAPH_PLAN_H_

#include <cstdint>
#include <functional>
#include <vector>

#include "absl/status/statusor.h"
#include "graph/lowering.h"
#include "matlane/tensor.h"

namespace matlane::graph {

using Results = absl::StatusOr<std::vector<Tensor>>;

template <typename... Tensors>
Results ResultsOf(const Tensors&... tensors) {
  return std::vector<Tensor>{tensors...};
}

// A call whose shapes and dtypes have been checked. Making one reads no element and no index.
struct Plan {
  // Calls with the same key are worth running as one batch.
  uint32_t batch_key = 0;
  double flops = 0;
  // What the metadata shows the results and the intermediates to need. Both saturate. Lowering
  // reserves whatever more the data turns out to need.
  int64_t result_bytes = 0;
  int64_t scratch_bytes = 0;
  // Does the data-dependent work on the host, and adds the steps that fill in the results.
  std::function<Results(Lowering&)> lower;
};

// The key of calls whose time goes to `Primitive` on `dtype`.
template <typename Primitive>
uint32_t BatchKey(DType dtype) {
  return static_cast<uint32_t>(Step(Primitive{}).index()) << 8 | static_cast<uint32_t>(dtype);
}

// Lowers `plan` into `work`, which must then run before the results can be read. `reserve` is asked
// for host memory beyond the plan's result_bytes and scratch_bytes. After this, no input can fail.
Results Prepare(const Plan& plan, const Reserve& reserve, Work& work);

}  // namespace matlane::graph

#endif  // MATLANE_GRAPH_PLAN_H_
