#include "kernels/cuda/device/launch.cuh"
#include "kernels/cuda/device/lean/attention.cuh"
#include "kernels/cuda/device/lean/map.cuh"
#include "kernels/cuda/device/lean/sddmm.cuh"
#include "kernels/cuda/device/lean/softmax.cuh"
#include "kernels/cuda/device/lean/spmm.cuh"

namespace matlane::kernels::cuda {

cudaError_t LaunchSpmmLean(DType dtype, const Grid<LeanSpmmProblem>& grid, cudaStream_t stream) {
  return LaunchForFloat32Sums<SpmmLeanKernel>(dtype, grid, stream);
}

cudaError_t LaunchSddmmLean(DType dtype, const Grid<LeanSddmmProblem>& grid, cudaStream_t stream) {
  return LaunchForFloat32Sums<SddmmLeanKernel>(dtype, grid, stream);
}

cudaError_t LaunchAttentionLean(DType dtype, const Grid<LeanAttentionProblem>& grid,
                                cudaStream_t stream) {
  return LaunchForFloat32Sums<AttentionLeanKernel>(dtype, grid, stream);
}

cudaError_t LaunchSoftmaxLean(DType dtype, const Grid<LeanSoftmaxProblem>& grid,
                              cudaStream_t stream) {
  return LaunchForFloat32Sums<SoftmaxLeanKernel>(dtype, grid, stream);
}

cudaError_t LaunchMapLean(DType /*dtype*/, const Grid<LeanMapProblem>& grid, cudaStream_t stream) {
  return Launch<MapLeanKernel>(grid, stream);
}

}  // namespace matlane::kernels::cuda
