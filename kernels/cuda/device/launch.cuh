// The one entry point of all kernels. A kernel is a type with
//   static __device__ void Run(const Problem&, int64_t block);
// where `block` counts from the problem's first. These members, all optional, set up its launch:
//   Shared           the type of its shared memory, which SharedMemory<Shared>() gives
//   kThreads         the threads of a block
//   kResidentBlocks  how many blocks must fit a multiprocessor, which bounds the registers
//   kArchitecture    the oldest card that it runs on, which its row in plan/routes.cc repeats

#ifndef MATLANE_KERNELS_CUDA_DEVICE_LAUNCH_CUH_
#define MATLANE_KERNELS_CUDA_DEVICE_LAUNCH_CUH_

#include <cuda_runtime.h>

#include <algorithm>

#include "kernels/cuda/device/elements.cuh"
#include "kernels/cuda/device/problems.h"

namespace matlane::kernels::cuda {

struct LaunchSettings {
  int threads = kBlockThreads;
  int resident_blocks = 0;
  int shared_bytes = 0;
  int architecture = kTuring;
};

template <typename Kernel>
constexpr LaunchSettings SettingsOf() {
  LaunchSettings settings;
  if constexpr (requires { Kernel::kThreads; }) settings.threads = Kernel::kThreads;
  // Allows 128 registers a thread. Without a bound, ptxas spills to fit more blocks.
  settings.resident_blocks = std::max(1, 512 / settings.threads);
  if constexpr (requires { Kernel::kResidentBlocks; }) {
    settings.resident_blocks = Kernel::kResidentBlocks;
  }
  if constexpr (requires { typename Kernel::Shared; }) {
    settings.shared_bytes = sizeof(typename Kernel::Shared);
  }
  if constexpr (requires { Kernel::kArchitecture; }) settings.architecture = Kernel::kArchitecture;
  return settings;
}

template <typename Kernel>
inline constexpr LaunchSettings kSettings = SettingsOf<Kernel>();

// Whether the code being compiled is for a card that cannot run the kernel.
template <typename Kernel>
inline constexpr bool kIsLeftOut =
#ifdef __CUDA_ARCH__
    __CUDA_ARCH__ < 10 * kSettings<Kernel>.architecture;
#else
    false;
#endif

extern __shared__ uint4 shared_memory[];

template <typename Shared>
__device__ Shared& SharedMemory() {
  return *reinterpret_cast<Shared*>(shared_memory);
}

template <typename Kernel, typename Problem>
__global__ void __launch_bounds__(kSettings<Kernel>.threads, kSettings<Kernel>.resident_blocks)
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
  if constexpr (kIsLeftOut<Kernel>) {
    __trap();
  } else {
    Kernel::Run(grid.problems[low], block - Read(grid.first_blocks + low));
  }
}

template <typename Kernel, typename Problem>
cudaError_t Launch(const Grid<Problem>& grid, cudaStream_t stream) {
  constexpr int64_t kMostBlocks = 0x7fffffff;
  constexpr int kSharedBytesUnasked = 48 << 10;
  constexpr LaunchSettings kOwn = kSettings<Kernel>;
  static_assert(kOwn.threads % kWarpLanes == 0);
  // The least that any card of that architecture, or a later one, grants a block.
  static_assert(kOwn.shared_bytes <= (kOwn.architecture < kAmpere ? 64 : 99) << 10);
  cudaLaunchConfig_t config = {};
  config.blockDim = {static_cast<unsigned>(kOwn.threads), 1, 1};
  config.dynamicSmemBytes = kOwn.shared_bytes;
  config.stream = stream;
  cudaError_t error = cudaSuccess;
  if constexpr (kOwn.shared_bytes > kSharedBytesUnasked) {
    error = cudaFuncSetAttribute(reinterpret_cast<const void*>(Entry<Kernel, Problem>),
                                 cudaFuncAttributeMaxDynamicSharedMemorySize, kOwn.shared_bytes);
  }
  for (int64_t first = 0; first < grid.blocks && error == cudaSuccess; first += kMostBlocks) {
    config.gridDim = {static_cast<unsigned>(std::min(grid.blocks - first, kMostBlocks)), 1, 1};
    error = cudaLaunchKernelEx(&config, Entry<Kernel, Problem>, grid, first);
  }
  return error;
}

// Launches Kernel<T>, for the element type T of a half dtype.
template <template <typename> class Kernel, typename Problem>
cudaError_t LaunchForHalf(DType dtype, const Grid<Problem>& grid, cudaStream_t stream) {
  if (dtype == DType::kFloat16) return Launch<Kernel<__half>>(grid, stream);
  return Launch<Kernel<__nv_bfloat16>>(grid, stream);
}

// The same for any dtype that is summed in float32.
template <template <typename> class Kernel, typename Problem>
cudaError_t LaunchForFloat32Sums(DType dtype, const Grid<Problem>& grid, cudaStream_t stream) {
  if (dtype == DType::kFloat32) return Launch<Kernel<float>>(grid, stream);
  return LaunchForHalf<Kernel>(dtype, grid, stream);
}

// The same for any float dtype.
template <template <typename> class Kernel, typename Problem>
cudaError_t LaunchForFloat(DType dtype, const Grid<Problem>& grid, cudaStream_t stream) {
  if (dtype == DType::kFloat64) return Launch<Kernel<double>>(grid, stream);
  return LaunchForFloat32Sums<Kernel>(dtype, grid, stream);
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
