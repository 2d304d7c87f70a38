#include "kernels/cuda/module.h"

#include <string_view>

#include "kernels/cuda/cuda_backend.h"

bool MatlaneNewCudaBackend(const char* version, const matlane::kernels::CudaOptions* options,
                           absl::StatusOr<std::unique_ptr<matlane::kernels::Backend>>* backend) {
  if (std::string_view(version) != MATLANE_CUDA_MODULE_VERSION) return false;
  *backend = matlane::kernels::NewCudaBackend(*options);
  return true;
}
