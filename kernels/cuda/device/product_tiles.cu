#include "kernels/cuda/device/launch.cuh"
#include "kernels/cuda/device/tiles/gemm.cuh"
#include "kernels/cuda/device/tiles/sddmm.cuh"

namespace matlane::kernels::cuda {

cudaError_t LaunchGemmWideMma(DType dtype, const Grid<GemmProblem>& grid, cudaStream_t stream) {
  return LaunchForHalf<GemmWideMmaKernel>(dtype, grid, stream);
}

cudaError_t LaunchGemmThinMma(DType dtype, const Grid<GemmProblem>& grid, cudaStream_t stream) {
  return LaunchForHalf<GemmThinMmaKernel>(dtype, grid, stream);
}

cudaError_t LaunchSddmmMma(DType dtype, const Grid<SddmmMmaProblem>& grid, cudaStream_t stream) {
  return LaunchForHalf<SddmmMmaKernel>(dtype, grid, stream);
}

}  // namespace matlane::kernels::cuda
