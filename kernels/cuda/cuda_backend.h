#ifndef MATLANE_KERNELS_CUDA_CUDA_BACKEND_H_
#define MATLANE_KERNELS_CUDA_CUDA_BACKEND_H_

#include <memory>

#include "absl/status/statusor.h"
#include "kernels/cuda/options.h"
#include "kernels/gpu_backend.h"

namespace matlane::kernels {

// For programs that link the backend itself. The server reaches it through kernels/cuda/loader.h.
absl::StatusOr<std::unique_ptr<GpuBackend>> NewCudaBackend(const CudaOptions& options);

}  // namespace matlane::kernels

#endif  // MATLANE_KERNELS_CUDA_CUDA_BACKEND_H_
