#include "graph/graph.h"

#include <utility>

#include "absl/container/flat_hash_set.h"
#include "base/status.h"
#include "graph/passes/cut_gemms.h"
#include "graph/passes/fuse.h"
#include "graph/passes/place.h"
#include "tensor/arrays.h"

namespace matlane::graph {
namespace {

// A term of a product of sparse matrices is scattered, and takes as long as so many dense flops.
constexpr double kFlopsPerSparseTerm = 128;

// The work that no plan can foresee, since only the indices show it.
double SparseProductFlops(const Work& work) {
  double flops = 0;
  for (const Step& step : work.steps) {
    if (const auto* op = std::get_if<Spgemm>(&step)) flops += kFlopsPerSparseTerm * op->terms;
  }
  return flops;
}

}  // namespace

absl::Status Optimize(Graph& graph, const DeviceInfo& device, const Reserve& reserve) {
  Fuse(graph.work);
  graph.flops += SparseProductFlops(graph.work);
  // A device with memory of its own is handed whole steps, so each must fit in about a turn.
  if (device.has_own_memory()) {
    constexpr double kSecondsPerTurn = 0.01;
    RETURN_IF_ERROR(CutGemms(device.flops_per_second / 2 * kSecondsPerTurn, reserve, graph.work));
  }
  Place(graph.work);
  return absl::OkStatus();
}

absl::Status Bind(Graph& graph, const DeviceInfo& device, const Reserve& reserve,
                  NewOutput new_output) {
  Work& work = graph.work;
  for (Buffer& scratch : work.scratch) {
    if (device.has_own_memory()) break;
    ASSIGN_OR_RETURN(scratch, AllocateOnHost(reserve, scratch.size()));
  }
  for (const kernels::IndexCheck& check : work.checks) {
    Buffer& fault = work.outputs[check.output];
    ASSIGN_OR_RETURN(fault, AllocateOnHost(reserve, fault.size()));
  }
  for (Buffer& output : work.outputs) {
    if (output.data() != nullptr) continue;
    ASSIGN_OR_RETURN(output, new_output(output.size()));
  }
  for (size_t i = 0; i < graph.results.size(); ++i) {
    const int output = graph.result_outputs[i];
    if (output == Graph::kNotComputed) continue;
    ASSIGN_OR_RETURN(graph.results[i],
                     WithBuffers(std::move(graph.results[i]), [&](const DenseTensor& array) {
                       return IsPending(array.buffer()) ? work.outputs[output] : array.buffer();
                     }));
  }
  work.Bind();
  return absl::OkStatus();
}

int64_t CarriedBytes(std::span<const Tensor> tensors, std::span<const Tensor> counted) {
  absl::flat_hash_set<BufferId> seen;
  for (const Tensor& tensor : counted) {
    for (const DenseTensor* array : ArraysOf(tensor)) seen.insert(IdentityOf(array->buffer()));
  }
  int64_t bytes = 0;
  for (const Tensor& tensor : tensors) {
    bytes += sizeof(Tensor);
    for (const DenseTensor* array : ArraysOf(tensor)) {
      const Buffer& buffer = array->buffer();
      if (buffer.storage() == nullptr && seen.insert(IdentityOf(buffer)).second) {
        bytes += buffer.size();
      }
    }
  }
  return bytes;
}

absl::StatusOr<Buffer> AllocateOnHost(const Reserve& reserve, int64_t bytes) {
  RETURN_IF_ERROR(reserve(bytes));
  return Buffer::Allocate(bytes);
}

}  // namespace matlane::graph
