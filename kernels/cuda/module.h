// The one symbol that the CUDA module exports.

#ifndef MATLANE_KERNELS_CUDA_MODULE_H_
#define MATLANE_KERNELS_CUDA_MODULE_H_

#include <memory>

#include "absl/status/statusor.h"
#include "kernels/backend.h"
#include "kernels/cuda/options.h"

// `version` is the caller's MATLANE_CUDA_MODULE_VERSION, a digest of the headers that both sides
// share. If the module's own differs, it returns false without touching the other arguments.
extern "C" [[gnu::visibility("default")]] bool MatlaneNewCudaBackend(
    const char* version, const matlane::kernels::CudaOptions* options,
    absl::StatusOr<std::unique_ptr<matlane::kernels::Backend>>* backend);

#endif  // MATLANE_KERNELS_CUDA_MODULE_H_
