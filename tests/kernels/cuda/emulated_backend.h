#ifndef MATLANE_TESTS_KERNELS_CUDA_EMULATED_BACKEND_H_
#define MATLANE_TESTS_KERNELS_CUDA_EMULATED_BACKEND_H_

#include <memory>

#include "kernels/cuda/cuda_backend.h"
#include "tests/kernels/cuda/emulation/emulation.h"
#include "tests/kernels/cuda/no_refusals.h"

namespace matlane::kernels {

// Few streams and small staging buffers, which keep tests quick and make large ones cut transfers.
inline constexpr CudaOptions kEmulatedOptions = {.streams = 2, .staging_bytes = 256 << 10};

// The CUDA backend on a freshly reset emulated device, for a test that makes calls fail.
inline std::unique_ptr<GpuBackend> NewRefusableBackend(
    const CudaOptions& options = kEmulatedOptions, const emulation::Settings& settings = {}) {
  emulation::Reset(settings);
  return NewCudaBackend(options).value();
}

// The same, but any refusal fails the test.
inline std::unique_ptr<GpuBackend> NewEmulatedBackend(const CudaOptions& options = kEmulatedOptions,
                                                      const emulation::Settings& settings = {}) {
  return std::make_unique<NoRefusals>(NewRefusableBackend(options, settings));
}

// Takes device memory for as long as it lives, as another process would.
inline std::shared_ptr<void> TakeFromCard(int64_t bytes) {
  void* data = nullptr;
  cudaSetDevice(0);
  EXPECT_EQ(cudaMalloc(&data, bytes), cudaSuccess);
  return {data, cudaFree};
}

inline CudaOptions EmulatedOptionsWith(SparseKernels sparse_kernels) {
  CudaOptions options = kEmulatedOptions;
  options.sparse_kernels = sparse_kernels;
  return options;
}

}  // namespace matlane::kernels

#endif  // MATLANE_TESTS_KERNELS_CUDA_EMULATED_BACKEND_H_
