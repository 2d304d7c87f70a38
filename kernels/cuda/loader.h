// Loads the CUDA backend on demand, so that a process that does not use it links no CUDA library.

#ifndef MATLANE_KERNELS_CUDA_LOADER_H_
#define MATLANE_KERNELS_CUDA_LOADER_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "kernels/backend.h"
#include "kernels/cuda/options.h"

namespace matlane::kernels {

// Loads ../lib/libmatlane_cuda.so, relative to the executable, and keeps it for the process's life.
// An error gives the plain reason: built without CUDA, no driver, no such device. The driver is
// asked first, so a machine without a GPU never loads cuBLAS.
absl::StatusOr<std::unique_ptr<Backend>> LoadCudaBackend(const CudaOptions& options);

// The same, given the names of the driver's library and of the module, as dlopen takes them.
absl::StatusOr<std::unique_ptr<Backend>> LoadCudaBackendFrom(const std::string& driver,
                                                             const std::string& module,
                                                             const CudaOptions& options);

}  // namespace matlane::kernels

#endif  // MATLANE_KERNELS_CUDA_LOADER_H_
