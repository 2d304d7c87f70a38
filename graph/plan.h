#ifndef MATLANE_GRAPH_PLAN_H_
#define MATLANE_GRAPH_PLAN_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "graph/lowering.h"
#include "matlane/tensor.h"

namespace matlane::graph {

template <typename... Tensors>
Results ResultsOf(const Tensors&... tensors) {
  return std::vector<Tensor>{tensors...};
}

// What is known of a dense tensor before it is computed.
struct TensorType {
  DType dtype;
  Shape shape;
};
// Empty for a result that is not dense, since its form may depend on the data.
using ResultType = std::optional<TensorType>;

// The type of a result with x's layout and shape.
inline ResultType TypeLike(const Tensor& x, DType dtype) {
  return x.dense() != nullptr ? ResultType({dtype, x.shape()}) : std::nullopt;
}

// A call whose shapes and dtypes have been checked. Making one reads no element and no index.
struct Plan {
  absl::InlinedVector<ResultType, 1> results;
  // Calls with the same key are worth running as one batch.
  uint32_t batch_key = 0;
  double flops = 0;
  // What the metadata shows the results to need, and the host's work on them, such as patterns.
  // Both saturate. They only refuse a call early: lowering reserves all that it allocates.
  int64_t result_bytes = 0;
  int64_t host_bytes = 0;
  // Does the data-dependent work on the host, and adds the steps that fill in the results.
  std::function<Results(Lowering&)> lower;
};

// The key of calls whose time goes to `Primitive` on `dtype`.
template <typename Primitive>
uint32_t BatchKey(DType dtype) {
  return static_cast<uint32_t>(Step(Primitive{}).index()) << 8 | static_cast<uint32_t>(dtype);
}

// Makes `plan` the rest of its operator, after a bound graph of it that is not the last.
inline void Advance(Plan& plan, Graph& graph) {
  plan.lower = [then = std::move(graph.then), tensors = std::move(graph.results)](
                   Lowering& lowering) { return then(lowering, tensors); };
}

// A single call is a graph of one operator, or several if the operator continues.
inline absl::StatusOr<Graph> Lower(const Plan& plan, Lowering& lowering) {
  ASSIGN_OR_RETURN(std::vector<Tensor> results, plan.lower(lowering));
  Continuation then = lowering.TakeContinuation();
  Graph graph = lowering.Finish(std::move(results));
  graph.last = then == nullptr;
  graph.then = std::move(then);
  graph.batch_key = plan.batch_key;
  graph.flops = plan.flops;
  return graph;
}

}  // namespace matlane::graph

#endif  // MATLANE_GRAPH_PLAN_H_
