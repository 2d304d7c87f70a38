#include "kernels/cuda/device/aggregation_problems.h"
#include "kernels/cuda/device/launch.cuh"
#include "kernels/cuda/device/spmm_extreme.cuh"
#include "kernels/cuda/device/ties.cuh"

namespace matlane::kernels::cuda {

cudaError_t LaunchSpmmExtreme(DType dtype, const Grid<SpmmProblem>& grid, cudaStream_t stream) {
  return LaunchForFloat<SpmmExtremeKernel>(dtype, grid, stream);
}

cudaError_t LaunchSpmmExtremeMerge(DType dtype, const Grid<SpmmProblem>& grid,
                                   cudaStream_t stream) {
  return LaunchForFloat<SpmmExtremeMergeKernel>(dtype, grid, stream);
}

cudaError_t LaunchSpmmTies(DType dtype, const Grid<SpmmTiesProblem>& grid, cudaStream_t stream) {
  return LaunchForArithmetic<SpmmTiesKernel, float>(dtype, grid, stream);
}

cudaError_t LaunchSddmmTies(DType dtype, const Grid<SddmmTiesProblem>& grid, cudaStream_t stream) {
  return LaunchForArithmetic<SddmmTiesKernel, float>(dtype, grid, stream);
}

}  // namespace matlane::kernels::cuda
