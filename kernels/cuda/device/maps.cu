#include "kernels/cuda/device/dropout.cuh"
#include "kernels/cuda/device/launch.cuh"
#include "kernels/cuda/device/launchers.h"
#include "kernels/cuda/device/map.cuh"

namespace matlane::kernels::cuda {

cudaError_t LaunchMap(DType dtype, const Grid<MapProblem>& grid, cudaStream_t stream) {
  return LaunchForArithmetic<MapKernel, int64_t>(dtype, grid, stream);
}

cudaError_t LaunchDropout(DType dtype, const Grid<DropoutProblem>& grid, cudaStream_t stream) {
  return LaunchForFloat<DropoutKernel>(dtype, grid, stream);
}

}  // namespace matlane::kernels::cuda
