// Makes matlane-server's own main() a test server whose GPU runs nvcc's PTX.

#include <cstdio>
#include <cstdlib>

#include "kernels/cuda/cuda_backend.h"
#include "kernels/cuda/loader.h"
#include "tests/kernels/cuda/ptx/ptx.h"

namespace matlane::kernels {

absl::StatusOr<std::unique_ptr<Backend>> LoadCudaBackend(const CudaOptions& options) {
  std::atexit([] {
    for (const auto& [name, count] : emulation::ptx::Executions()) {
      std::fprintf(stderr, "PTX kernel %s ran %ld times\n", name.c_str(), count);
    }
  });
  return NewCudaBackend(options);
}

}  // namespace matlane::kernels
