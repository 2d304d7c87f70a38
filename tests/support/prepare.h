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

inline absl::StatusOr<Graph> PreparePart(const Plan& plan, const Reserve& reserve,
                                         Allocator* caller = nullptr) {
  Lowering lowering(reserve, caller);
  ASSIGN_OR_RETURN(Graph graph, Lower(plan, lowering));
  RETURN_IF_ERROR(Optimize(graph, {}, reserve));
  RETURN_IF_ERROR(BindOnHost(graph, reserve));
  return graph;
}

// Lowers a `plan` of one part into `work`, which must then run before the results can be read.
inline Results Prepare(const Plan& plan, const Reserve& reserve, Work& work,
                       Allocator* caller = nullptr) {
  ASSIGN_OR_RETURN(Graph graph, PreparePart(plan, reserve, caller));
  if (!graph.last) return absl::InternalError("the operator has more parts; use RunParts");
  work = std::move(graph.work);
  return std::move(graph.results);
}

// Lowers each part of `plan` in turn, and has `run` run it.
inline Results RunParts(Plan plan, const Reserve& reserve,
                        absl::FunctionRef<absl::Status(Work&)> run, Allocator* caller = nullptr) {
  while (true) {
    ASSIGN_OR_RETURN(Graph graph, PreparePart(plan, reserve, caller));
    RETURN_IF_ERROR(run(graph.work));
    if (graph.last) return std::move(graph.results);
    Advance(plan, graph);
  }
}

}  // namespace matlane::graph

#endif  // MATLANE_TESTS_SUPPORT_PREPARE_H_
