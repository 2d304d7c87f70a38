// What kernels may do with memory that a client can write while they run.

#ifndef MATLANE_GRAPH_PASSES_EXPOSED_H_
#define MATLANE_GRAPH_PASSES_EXPOSED_H_

#include <vector>

#include "absl/status/status.h"
#include "graph/kernel_names.h"
#include "tensor/reserve.h"

namespace matlane::graph {

// Gives an unbound work a private copy of each exposed input that could steer a kernel: one whose
// values decide an address or a count, or that a kernel needs to be the same on a second reading.
absl::Status CopySteeringInputs(Work& work, const Reserve& reserve);

// For each output, whether a client's writes to it could change nothing else.
std::vector<bool> ExposableOutputs(const Work& work);

}  // namespace matlane::graph

#endif  // MATLANE_GRAPH_PASSES_EXPOSED_H_
