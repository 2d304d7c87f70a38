// Turns the results of the CUDA libraries into statuses that say what may be done next:
//   RESOURCE_EXHAUSTED  out of memory; the device is fine
//   UNAVAILABLE         the process's context is poisoned, and every later call will fail
//   INTERNAL            anything else

#ifndef MATLANE_KERNELS_CUDA_RUNTIME_ERRORS_H_
#define MATLANE_KERNELS_CUDA_RUNTIME_ERRORS_H_

#include <cublas_v2.h>
#include <cuda_runtime_api.h>
#include <cusparse.h>

#include "absl/status/status.h"
#include "base/status.h"

namespace matlane::kernels::cuda {

absl::Status Check(cudaError_t error, const char* call);
absl::Status Check(cublasStatus_t error, const char* call);
absl::Status Check(cusparseStatus_t error, const char* call);

}  // namespace matlane::kernels::cuda

// Calls a function of the runtime, cuBLAS or cuSPARSE, and returns its error under its name.
#define RETURN_IF_CUDA_ERROR(function, ...) \
  RETURN_IF_ERROR(::matlane::kernels::cuda::Check(function(__VA_ARGS__), #function))

#endif  // MATLANE_KERNELS_CUDA_RUNTIME_ERRORS_H_
