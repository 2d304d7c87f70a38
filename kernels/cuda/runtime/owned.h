#ifndef MATLANE_KERNELS_CUDA_RUNTIME_OWNED_H_
#define MATLANE_KERNELS_CUDA_RUNTIME_OWNED_H_

#include <cuda_runtime_api.h>
#include <nvtx3/nvToolsExt.h>

#include <utility>

namespace matlane::kernels::cuda {

// Owns a handle of a CUDA library. An error in destroying it is dropped: the device has failed.
template <typename Handle, auto kDestroy>
class Owned {
 public:
  Owned() = default;
  Owned(Owned&& other) noexcept : handle_(std::exchange(other.handle_, nullptr)) {}
  ~Owned() {
    if (handle_ != nullptr) kDestroy(handle_);
  }

  Handle get() const { return handle_; }

  // For the function that creates the handle.
  Handle* out() { return &handle_; }

 private:
  Handle handle_ = nullptr;
};

using OwnedEvent = Owned<cudaEvent_t, cudaEventDestroy>;

// Names a scope in a profiler's timeline. It costs a branch when none is attached.
class ProfilerRange {
 public:
  explicit ProfilerRange(const char* name) { nvtxRangePushA(name); }
  ProfilerRange(const ProfilerRange&) = delete;
  ~ProfilerRange() { nvtxRangePop(); }
};

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_RUNTIME_OWNED_H_
