#include "kernels/cuda/device/index_check.cuh"
#include "kernels/cuda/device/launch.cuh"
#include "kernels/cuda/device/softmax.cuh"
#include "kernels/cuda/device/top_k.cuh"

namespace matlane::kernels::cuda {

cudaError_t LaunchSum(DType dtype, const Grid<ReduceProblem>& grid, cudaStream_t stream) {
  return LaunchForArithmetic<SumKernel, uint64_t>(dtype, grid, stream);
}

cudaError_t LaunchExtreme(DType /*dtype*/, const Grid<ReduceProblem>& grid, cudaStream_t stream) {
  return Launch<ExtremeKernel>(grid, stream);
}

cudaError_t LaunchTopKTiles(DType /*dtype*/, const Grid<SelectProblem>& grid, cudaStream_t stream) {
  return Launch<TopKTilesKernel>(grid, stream);
}

cudaError_t LaunchTopKMerge(DType /*dtype*/, const Grid<SelectProblem>& grid, cudaStream_t stream) {
  return Launch<TopKMergeKernel>(grid, stream);
}

cudaError_t LaunchIndexCheck(DType /*dtype*/, const Grid<IndexCheckProblem>& grid,
                             cudaStream_t stream) {
  return Launch<IndexCheckKernel>(grid, stream);
}

cudaError_t LaunchLogSoftmax(DType dtype, const Grid<SegmentProblem>& grid, cudaStream_t stream) {
  return LaunchForFloat<LogSoftmaxKernel>(dtype, grid, stream);
}

}  // namespace matlane::kernels::cuda
