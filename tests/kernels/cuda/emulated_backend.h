#ifndef MATLANE_TESTS_KERNELS_CUDA_EMULATED_BACKEND_H_
#define MATLANE_TESTS_KERNELS_CUDA_EMULATED_BACKEND_H_

#include <memory>

#include "kernels/cuda/cuda_backend.h"
#include "tests/kernels/cuda/emulation/emulation.h"

namespace matlane::kernels {

// Few streams and small staging buffers, which keep tests quick and make large ones cut transfers.
inline constexpr CudaOptions kEmulatedOptions = {.streams = 2, .staging_bytes = 256 << 10};

// The CUDA backend on a freshly reset emulated device.
inline std::unique_ptr<Backend> NewEmulatedBackend(const CudaOptions& options = kEmulatedOptions,
                                                   const emulation::Settings& settings = {}) {
  emulation::Reset(settings);
  return NewCudaBackend(options).value();
}

inline CudaOptions EmulatedOptionsWith(SparseKernels sparse_kernels) {
  CudaOptions options = kEmulatedOptions;
  options.sparse_kernels = sparse_kernels;
  return options;
}

}  // namespace matlane::kernels

#endif  // MATLANE_TESTS_KERNELS_CUDA_EMULATED_BACKEND_H_
