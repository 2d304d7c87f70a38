// The host's way into the kernels. Each launcher enqueues one kernel for all problems of a grid.

#ifndef MATLANE_KERNELS_CUDA_DEVICE_LAUNCHERS_H_
#define MATLANE_KERNELS_CUDA_DEVICE_LAUNCHERS_H_

#include <cuda_runtime_api.h>

#include "kernels/cuda/device/problems.h"

namespace matlane::kernels::cuda {

template <typename Problem>
using Launcher = cudaError_t(DType, const Grid<Problem>&, cudaStream_t);

// The architecture for which the code that the current card runs was compiled. It is older than the
// card's own if the module has nothing newer for it.
cudaError_t GetKernelArchitecture(int* architecture);

// The dtype is that of the arithmetic: float64, float32 or int32.
Launcher<GemmProblem> LaunchGemmTiled, LaunchGemmDot, LaunchGemmEpilogue;
// The dtype is that of the arithmetic: float64, float32 or int64.
Launcher<MapProblem> LaunchMap;
// The dtype plays no part.
Launcher<GatherProblem> LaunchGather;

// The dtype is that of the operands.
Launcher<DropoutProblem> LaunchDropout;
Launcher<LayerNormProblem> LaunchLayerNorm;
Launcher<SegmentProblem> LaunchSoftmax, LaunchLogSoftmax, LaunchSoftmaxGrad;
Launcher<SddmmProblem> LaunchSddmm;
Launcher<SpmmProblem> LaunchSpmm, LaunchSpmmMerge;
Launcher<AttentionProblem> LaunchAttention, LaunchAttentionMerge;

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_DEVICE_LAUNCHERS_H_
