#ifndef MATLANE_KERNELS_CUDA_RUNTIME_GRAPH_H_
#define MATLANE_KERNELS_CUDA_RUNTIME_GRAPH_H_

#include <cuda_runtime_api.h>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "kernels/cuda/runtime/owned.h"

namespace matlane::kernels::cuda {

// Launches that were recorded once, and start again with one call.
using LaunchGraph = Owned<cudaGraphExec_t, cudaGraphExecDestroy>;

// Records what `enqueue` puts on the stream, and runs none of it. `enqueue` must not allocate, copy
// or wait, and no other thread may use the stream meanwhile. Even after an error, the stream is as
// it was.
absl::StatusOr<LaunchGraph> CaptureGraph(cudaStream_t stream,
                                         absl::FunctionRef<absl::Status()> enqueue);

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_RUNTIME_GRAPH_H_
