// The stand-in for stream capture and graphs. Call's constructor says what a capture may hold.

#include <cuda_runtime_api.h>

#include <memory>
#include <utility>

#include "tests/kernels/cuda/emulation/device.h"

using matlane::emulation::Call;
using matlane::emulation::Operation;
using matlane::emulation::Require;

struct CUgraph_st {
  std::vector<Operation> operations;
};

struct CUgraphExec_st {
  std::vector<Operation> operations;
};

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
  const Call call(__func__);
  if (const cudaError_t error = call.RuntimeError()) return error;
  Require(!stream->captured, "a capture within a capture");
  stream->captured.emplace();
  call.device.captures[std::this_thread::get_id()] = stream;
  return cudaSuccess;
}

// It ends the capture even if it fails.
cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  const Call call(__func__);
  const auto capture = call.device.captures.extract(std::this_thread::get_id());
  Require(capture && capture.mapped() == stream, "ending a capture that this thread did not begin");
  std::vector<Operation> operations = *std::exchange(stream->captured, std::nullopt);
  const cudaError_t error = call.RuntimeError();
  *graph = error == cudaSuccess ? call.New(CUgraph_st{std::move(operations)}) : nullptr;
  return error;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  Call(__func__).Delete(graph);
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph,
                                 unsigned long long /*flags*/) {
  const Call call(__func__);
  if (const cudaError_t error = call.RuntimeError()) return error;
  *executable = call.New(CUgraphExec_st{graph->operations});
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  Call(__func__).Delete(executable);
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  const Call call(__func__);
  if (const cudaError_t error = call.RuntimeError()) return error;
  for (const Operation& operation : executable->operations) call.device.Enqueue(stream, operation);
  return cudaSuccess;
}
