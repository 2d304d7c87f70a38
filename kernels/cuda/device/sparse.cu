#include "kernels/cuda/device/attention_merge.cuh"
#include "kernels/cuda/device/launch.cuh"
#include "kernels/cuda/device/launchers.h"
#include "kernels/cuda/device/sddmm.cuh"
#include "kernels/cuda/device/softmax.cuh"
#include "kernels/cuda/device/softmax_grad.cuh"
#include "kernels/cuda/device/spmm_merge.cuh"

namespace matlane::kernels::cuda {

cudaError_t LaunchSoftmax(DType dtype, const Grid<SegmentProblem>& grid, cudaStream_t stream) {
  return LaunchForFloat<SoftmaxKernel>(dtype, grid, stream);
}

cudaError_t LaunchSoftmaxGrad(DType dtype, const Grid<SegmentProblem>& grid, cudaStream_t stream) {
  return LaunchForFloat<SoftmaxGradKernel>(dtype, grid, stream);
}

cudaError_t LaunchSddmm(DType dtype, const Grid<SddmmProblem>& grid, cudaStream_t stream) {
  return LaunchForFloat<SddmmKernel>(dtype, grid, stream);
}

cudaError_t LaunchSpmm(DType dtype, const Grid<SpmmProblem>& grid, cudaStream_t stream) {
  return LaunchForFloat<SpmmKernel>(dtype, grid, stream);
}

cudaError_t LaunchSpmmMerge(DType dtype, const Grid<SpmmProblem>& grid, cudaStream_t stream) {
  return LaunchForFloat<SpmmMergeKernel>(dtype, grid, stream);
}

cudaError_t LaunchAttention(DType dtype, const Grid<AttentionProblem>& grid, cudaStream_t stream) {
  return LaunchForFloat<AttentionKernel>(dtype, grid, stream);
}

cudaError_t LaunchAttentionMerge(DType dtype, const Grid<AttentionProblem>& grid,
                                 cudaStream_t stream) {
  return LaunchForFloat<AttentionMergeKernel>(dtype, grid, stream);
}

}  // namespace matlane::kernels::cuda
