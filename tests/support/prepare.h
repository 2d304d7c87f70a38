// Readies a plan to run, without a server.

#ifndef MATLANE_TESTS_SUPPORT_PREPARE_H_
#define MATLANE_TESTS_SUPPORT_PREPARE_H_

#include <utility>

#include "graph/plan.h"

namespace matlane::graph {

// Binds a placed graph with all its values on the host, which any backend can then run.
inline absl::Status BindOnHost(Graph& graph, const Reserve& reserve) {
  return Bind(graph, {}, reserve, [&](int64_t bytes) { return AllocateOnHost(reserve, bytes); });
}

// Lowers `plan` into `work`, which must then run before the results can be read.
inline Results Prepare(const Plan& plan, const Reserve& reserve, Work& work,
                       Allocator* caller = nullptr) {
  Lowering lowering(reserve, caller);
  ASSIGN_OR_RETURN(Graph graph, Lower(plan, lowering));
  RETURN_IF_ERROR(Optimize(graph, {}, reserve));
  RETURN_IF_ERROR(BindOnHost(graph, reserve));
  work = std::move(graph.work);
  return std::move(graph.results);
}

}  // namespace matlane::graph

#endif  // MATLANE_TESTS_SUPPORT_PREPARE_H_
