#include "server/call/program_call.h"

#include <algorithm>
#include <utility>

namespace matlane::server {
namespace {

// Copying and binding so many steps takes about as long as handing them to another thread and back.
constexpr int kMostQuickSteps = 512;

}  // namespace

ProgramCall::ProgramCall(std::shared_ptr<const graph::Program> program, const std::string& digest,
                         std::vector<Tensor> inputs, ProgramCache& cache)
    : program_(std::move(program)),
      cache_(cache),
      key_(digest.empty() ? "" : digest + "/" + graph::SignatureOf(inputs)),
      run_(*program_, std::move(inputs)) {}

bool ProgramCall::FindGraph() {
  if (key_.empty() || program_->size() > kMostQuickSteps) return false;
  found_ = cache_.FindGraph(key_, run_.inputs());
  // A result that is a view or is sparse may have to be copied to be kept.
  return found_ && found_->bytes <= kMostQuickSteps << 10 &&
         std::ranges::all_of(found_->graph.results, [](const Tensor& result) {
           return result.dense() != nullptr && IsPending(result.dense()->buffer());
         });
}

absl::StatusOr<graph::Graph> ProgramCall::Lower(const kernels::DeviceInfo& device,
                                                const Reserve& reserve, Allocator* caller) {
  const bool cacheable = !key_.empty() && run_.in_first_part();
  if (cacheable && !found_) found_ = cache_.FindGraph(key_, run_.inputs());
  if (!std::exchange(counted_, true)) ++(found_ ? cache_.reused_runs : cache_.lowered_runs);
  if (found_) {
    RETURN_IF_ERROR(reserve(found_->bytes));
    graph::Graph graph = std::move(found_->graph);
    found_.reset();
    return graph;
  }
  graph::Lowering lowering(reserve, caller);
  ASSIGN_OR_RETURN(graph::Graph graph, run_.LowerNext(lowering));
  RETURN_IF_ERROR(Optimize(graph, device, reserve));
  if (cacheable && graph.last) {
    if (auto made = graph::GraphTemplate::Of(graph, run_.inputs(), lowering.inspected())) {
      cache_.AddGraph(key_, std::move(made));
    }
  }
  return graph;
}

}  // namespace matlane::server
