#include "kernels/cuda/device/launch.cuh"
#include "kernels/cuda/device/tiles/dense_attention.cuh"
#include "kernels/cuda/device/tiles/dense_attention_grad.cuh"
#include "kernels/cuda/device/tiles/sparse_attention.cuh"

namespace matlane::kernels::cuda {

cudaError_t LaunchAttentionMma(DType dtype, const Grid<AttentionMmaProblem>& grid,
                               cudaStream_t stream) {
  return LaunchForHalf<AttentionMmaKernel>(dtype, grid, stream);
}

cudaError_t LaunchDenseAttentionMma(DType dtype, const Grid<DenseAttentionProblem>& grid,
                                    cudaStream_t stream) {
  return LaunchForHalf<DenseAttentionMmaKernel>(dtype, grid, stream);
}

cudaError_t LaunchDenseAttentionGradMma(DType dtype, const Grid<DenseAttentionGradMmaProblem>& grid,
                                        cudaStream_t stream) {
  return LaunchForHalf<DenseAttentionGradMmaKernel>(dtype, grid, stream);
}

}  // namespace matlane::kernels::cuda
