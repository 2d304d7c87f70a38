#include "kernels/cuda/loader.h"

#include <dlfcn.h>

#include <filesystem>
#include <system_error>

#include "base/status.h"
#include "kernels/cuda/module.h"

namespace matlane::kernels {
namespace {

template <typename... Pieces>
absl::Status Unusable(const Pieces&... pieces) {
  return absl::FailedPreconditionError(absl::StrCat(pieces...));
}

// cuInit's result on a machine that has a driver but no card.
constexpr int kNoDevice = 100;

absl::Status FindDevice(const std::string& driver_name, int device) {
  void* driver = dlopen(driver_name.c_str(), RTLD_LAZY);
  if (driver == nullptr) return Unusable("no NVIDIA driver is installed: ", dlerror());
  const auto init = reinterpret_cast<int (*)(unsigned)>(dlsym(driver, "cuInit"));
  const auto get_count = reinterpret_cast<int (*)(int*)>(dlsym(driver, "cuDeviceGetCount"));
  if (init == nullptr || get_count == nullptr) {
    return Unusable(driver_name, " is not an NVIDIA driver");
  }
  int count = 0;
  int error = init(0);
  if (error == 0) error = get_count(&count);
  if (error != 0 && error != kNoDevice) {
    return Unusable("the NVIDIA driver does not start: CUDA error ", error);
  }
  if (device < 0 || device >= count) {
    return Unusable("there is no CUDA device ", device, ": the driver sees ", count);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::unique_ptr<Backend>> LoadCudaBackend(const CudaOptions& options) {
  if (!MATLANE_HAS_CUDA_MODULE) return Unusable("this program was built without CUDA");
  std::error_code error;
  const auto executable = std::filesystem::read_symlink("/proc/self/exe", error);
  if (error) return Unusable("cannot locate this executable: ", error.message());
  return LoadCudaBackendFrom(
      "libcuda.so.1", executable.parent_path().parent_path() / "lib/libmatlane_cuda.so", options);
}

absl::StatusOr<std::unique_ptr<Backend>> LoadCudaBackendFrom(const std::string& driver,
                                                             const std::string& module,
                                                             const CudaOptions& options) {
  RETURN_IF_ERROR(FindDevice(driver, options.device));
  void* library = dlopen(module.c_str(), RTLD_NOW);
  if (library == nullptr) {
    return Unusable("cannot load the CUDA module, which needs CUDA 13's runtime, cuBLAS and ",
                    "cuSPARSE (see docs/install.md): ", dlerror());
  }
  const auto factory =
      reinterpret_cast<decltype(&MatlaneNewCudaBackend)>(dlsym(library, "MatlaneNewCudaBackend"));
  absl::StatusOr<std::unique_ptr<Backend>> backend;
  if (factory == nullptr || !factory(MATLANE_CUDA_MODULE_VERSION, &options, &backend)) {
    return Unusable(module, " comes from another version of Matlane");
  }
  return backend;
}

}  // namespace matlane::kernels
