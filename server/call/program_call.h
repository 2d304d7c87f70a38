#ifndef MATLANE_SERVER_CALL_PROGRAM_CALL_H_
#define MATLANE_SERVER_CALL_PROGRAM_CALL_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "graph/program.h"
#include "server/store/program_cache.h"

namespace matlane::server {

// One run of a program. It takes its graph from the team's cache if it can, and leaves it there if
// not.
class ProgramCall {
 public:
  // An empty digest says that the program is not in the cache, and then neither are its graphs.
  ProgramCall(std::shared_ptr<const graph::Program> program, const std::string& digest,
              std::vector<Tensor> inputs, ProgramCache& cache);

  // Looks for the graph at once, if that is quick. True if no work on the host is then left that
  // grows with the data.
  bool FindGraph();

  // The next part, placed but not bound. `caller` is as for a Lowering.
  absl::StatusOr<graph::Graph> Lower(const kernels::DeviceInfo& device, const Reserve& reserve,
                                     Allocator* caller);

  graph::ProgramRun& run() { return run_; }

 private:
  const std::shared_ptr<const graph::Program> program_;
  ProgramCache& cache_;
  // For its graph in the cache, or empty.
  const std::string key_;
  graph::ProgramRun run_;
  std::optional<ProgramCache::Instance> found_;
  bool counted_ = false;
};

}  // namespace matlane::server

#endif  // MATLANE_SERVER_CALL_PROGRAM_CALL_H_
