// The one entry point of all kernels. A kernel is a type with
//   static __device__ void Run(const Problem&, int64_t block);
// where `block` counts from the problem's first. If it has a member type Shared, it may use
// SharedMemory<Shared>().

#ifndef MATLANE_KERNELS_CUDA_DEVICE_LAUNCH_CUH_
#define MATLANE_KERNELS_CUDA_DEVICE_LAUNCH_CUH_

#include <cuda_runtime.h>

#include <algorithm>

#include "kernels/cuda/device/elements.cuh"
#include "kernels/cuda/device/problems.h"

namespace matlane::kernels::cuda {

// Allows 128 registers a thread. Without a bound, ptxas spills to fit more blocks. A kernel that
// needs more registers gives fewer blocks as its member kResidentBlocks.
template <typename Kernel>
inline constexpr int kLeastResidentBlocks = 4;
template <typename Kernel>
requires(Kernel::kResidentBlocks >
         0) inline constexpr int kLeastResidentBlocks<Kernel> = Kernel::kResidentBlocks;

extern __shared__ uint4 shared_memory[];

template <typename Shared>
__device__ Shared& SharedMemory() {
  return *reinterpret_cast<Shared*>(shared_memory);
}

template <typename Kernel, typename Problem>
__global__ void __launch_bounds__(kBlockThreads, kLeastResidentBlocks<Kernel>)
    Entry(Grid<Problem> grid, int64_t first_block) {
  const int64_t block = first_block + blockIdx.x;
  int64_t low = 0;
  for (int64_t high = grid.count; high - low > 1;) {
    const int64_t middle = (low + high) >> 1;
    if (Read(grid.first_blocks + middle) <= block) {
      low = middle;
    } else {
      high = middle;
    }
  }
  Kernel::Run(grid.problems[low], block - Read(grid.first_blocks + low));
}

template <typename Kernel, typename Problem>
cudaError_t Launch(const Grid<Problem>& grid, cudaStream_t stream) {
  constexpr int64_t kMostBlocks = 0x7fffffff;
  cudaLaunchConfig_t config = {};
  config.blockDim = {kBlockThreads, 1, 1};
  config.stream = stream;
  if constexpr (requires { typename Kernel::Shared; }) {
    config.dynamicSmemBytes = sizeof(typename Kernel::Shared);
  }
  cudaError_t error = cudaSuccess;
  for (int64_t first = 0; first < grid.blocks && error == cudaSuccess; first += kMostBlocks) {
    config.gridDim = {static_cast<unsigned>(std::min(grid.blocks - first, kMostBlocks)), 1, 1};
    error = cudaLaunchKernelEx(&config, Entry<Kernel, Problem>, grid, first);
  }
  return error;
}

// Launches Kernel<T>, for the element type T of a float dtype.
template <template <typename> class Kernel, typename Problem>
cudaError_t LaunchForFloat(DType dtype, const Grid<Problem>& grid, cudaStream_t stream) {
  if (dtype == DType::kFloat64) return Launch<Kernel<double>>(grid, stream);
  if (dtype == DType::kFloat32) return Launch<Kernel<float>>(grid, stream);
  if (dtype == DType::kFloat16) return Launch<Kernel<__half>>(grid, stream);
  return Launch<Kernel<__nv_bfloat16>>(grid, stream);
}

// Launches Kernel<double>, Kernel<float> or, for any other dtype, Kernel<Integer>.
template <template <typename> class Kernel, typename Integer, typename Problem>
cudaError_t LaunchForArithmetic(DType dtype, const Grid<Problem>& grid, cudaStream_t stream) {
  if (dtype == DType::kFloat64) return Launch<Kernel<double>>(grid, stream);
  if (dtype == DType::kFloat32) return Launch<Kernel<float>>(grid, stream);
  return Launch<Kernel<Integer>>(grid, stream);
}

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_DEVICE_LAUNCH_CUH_
