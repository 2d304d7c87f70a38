#include "kernels/cuda/runtime/graph.h"

#include "kernels/cuda/runtime/errors.h"

namespace matlane::kernels::cuda {

absl::StatusOr<LaunchGraph> CaptureGraph(cudaStream_t stream,
                                         absl::FunctionRef<absl::Status()> enqueue) {
  const ProfilerRange range("capture");
  // The global mode would forbid the other streams' threads to allocate or to wait.
  RETURN_IF_CUDA_ERROR(cudaStreamBeginCapture, stream, cudaStreamCaptureModeThreadLocal);
  absl::Status status = enqueue();
  Owned<cudaGraph_t, cudaGraphDestroy> recorded;
  status.Update(Check(cudaStreamEndCapture(stream, recorded.out()), "cudaStreamEndCapture"));
  RETURN_IF_ERROR(status);
  LaunchGraph graph;
  RETURN_IF_CUDA_ERROR(cudaGraphInstantiate, graph.out(), recorded.get(), /*flags=*/0);
  return graph;
}

}  // namespace matlane::kernels::cuda
