// A call on its way to a device:  plan -> lower -> fuse -> place in memory -> bind addresses -> run

#ifndef MATLANE_GRAPH_GRAPH_H_
#define MATLANE_GRAPH_GRAPH_H_

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "graph/kernel_names.h"
#include "matlane/tensor.h"
#include "tensor/reserve.h"

namespace matlane::graph {

class Lowering;

using Results = absl::StatusOr<std::vector<Tensor>>;

// The rest of an operator, given the tensors that it has waited for. See Lowering::Continue.
using Continuation = std::function<Results(Lowering&, std::vector<Tensor>)>;

// A lowered call, or one part of a program. Until it is bound, its work's scratch and outputs have
// sizes but no memory. Once it has run, its results can be read.
struct Graph {
  static constexpr int kNotComputed = -1;

  Work work;
  // The call's results; or, if this is not its last part, the new tensors that later parts need.
  std::vector<Tensor> results;
  // For each result, which of the work's outputs holds its values.
  absl::InlinedVector<int, 3> result_outputs;
  // Calls with the same key are worth running as one batch.
  uint32_t batch_key = 0;
  double flops = 0;
  bool last = true;
  // For a single call that is not done with this part: what goes on with the results.
  Continuation then;
  // And a lower bound on the size of its results, if this part has shown one.
  int64_t least_result_bytes = 0;
  // For the last part of a backward pass. See v1::OperatorReply.
  std::vector<int32_t> steps_worth_saving;
};

// Runs the passes that depend on no address: fusion, cuts for the device's turns, and placement.
absl::Status Optimize(Graph& graph, const DeviceInfo& device, const Reserve& reserve);

using NewOutput = absl::FunctionRef<absl::StatusOr<Buffer>(int64_t bytes)>;

// Gives a placed graph its memory, and its steps their addresses. `reserve` is asked for the
// scratch, which a device with memory of its own does not have on the host. An output that already
// has host memory keeps it.
absl::Status Bind(Graph& graph, const DeviceInfo& device, const Reserve& reserve,
                  NewOutput new_output);

// The host memory of tensors that one part leaves for the next, as far as nothing else pays for it
// and they do not share it with `counted`.
int64_t CarriedBytes(std::span<const Tensor> tensors, std::span<const Tensor> counted = {});

// Reserves host memory, and allocates it.
absl::StatusOr<Buffer> AllocateOnHost(const Reserve& reserve, int64_t bytes);

}  // namespace matlane::graph

#endif  // MATLANE_GRAPH_GRAPH_H_
