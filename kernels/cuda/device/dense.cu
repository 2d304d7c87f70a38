#include "kernels/cuda/device/gather.cuh"
#include "kernels/cuda/device/gemm_dot.cuh"
#include "kernels/cuda/device/gemm_tiled.cuh"
#include "kernels/cuda/device/launch.cuh"
#include "kernels/cuda/device/launchers.h"
#include "kernels/cuda/device/layer_norm.cuh"

namespace matlane::kernels::cuda {

cudaError_t GetKernelArchitecture(int* architecture) {
  cudaFuncAttributes attributes = {};
  const cudaError_t error = cudaFuncGetAttributes(
      &attributes, reinterpret_cast<const void*>(Entry<GatherKernel, GatherProblem>));
  *architecture = attributes.ptxVersion;
  return error;
}

cudaError_t LaunchGemmTiled(DType dtype, const Grid<GemmProblem>& grid, cudaStream_t stream) {
  return LaunchForArithmetic<GemmTiledKernel, uint32_t>(dtype, grid, stream);
}

cudaError_t LaunchGemmDot(DType dtype, const Grid<GemmProblem>& grid, cudaStream_t stream) {
  return LaunchForArithmetic<GemmDotKernel, uint32_t>(dtype, grid, stream);
}

cudaError_t LaunchGemmEpilogue(DType dtype, const Grid<GemmProblem>& grid, cudaStream_t stream) {
  return LaunchForArithmetic<GemmEpilogueKernel, uint32_t>(dtype, grid, stream);
}

cudaError_t LaunchGather(DType /*dtype*/, const Grid<GatherProblem>& grid, cudaStream_t stream) {
  return Launch<GatherKernel>(grid, stream);
}

cudaError_t LaunchLayerNorm(DType dtype, const Grid<LayerNormProblem>& grid, cudaStream_t stream) {
  return LaunchForFloat<LayerNormKernel>(dtype, grid, stream);
}

}  // namespace matlane::kernels::cuda
