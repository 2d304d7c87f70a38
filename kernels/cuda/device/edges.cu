#include "kernels/cuda/device/attention_grad.cuh"
#include "kernels/cuda/device/edge_softmax.cuh"
#include "kernels/cuda/device/launch.cuh"

namespace matlane::kernels::cuda {

cudaError_t LaunchEdgeSoftmax(DType dtype, const Grid<EdgeProblem>& grid, cudaStream_t stream) {
  return LaunchForFloat<EdgeSoftmaxKernel>(dtype, grid, stream);
}

cudaError_t LaunchAttentionGrad(DType dtype, const Grid<EdgeProblem>& grid, cudaStream_t stream) {
  return LaunchForFloat<AttentionGradKernel>(dtype, grid, stream);
}

cudaError_t LaunchAttentionGradMerge(DType dtype, const Grid<EdgeProblem>& grid,
                                     cudaStream_t stream) {
  return LaunchForFloat<AttentionGradMergeKernel>(dtype, grid, stream);
}

}  // namespace matlane::kernels::cuda
