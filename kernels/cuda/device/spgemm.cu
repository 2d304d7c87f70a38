#include "kernels/cuda/device/launch.cuh"
#include "kernels/cuda/device/spgemm_rows.cuh"
#include "kernels/cuda/device/spgemm_sample.cuh"

namespace matlane::kernels::cuda {

cudaError_t LaunchSpgemmRows(DType /*dtype*/, const Grid<SpgemmProblem>& grid,
                             cudaStream_t stream) {
  return Launch<SpgemmRowsKernel>(grid, stream);
}

cudaError_t LaunchSpgemmSample(DType /*dtype*/, const Grid<SpgemmProblem>& grid,
                               cudaStream_t stream) {
  return Launch<SpgemmSampleKernel>(grid, stream);
}

}  // namespace matlane::kernels::cuda
