// Direct use of device 0, for the probes and benchmarks. Any error ends the process.

#ifndef MATLANE_TESTS_GPU_CARD_H_
#define MATLANE_TESTS_GPU_CARD_H_

#include <cstdio>
#include <cstdlib>
#include <memory>
#include <vector>

#include "kernels/cuda/runtime/context.h"
#include "kernels/cuda/runtime/errors.h"
#include "matlane/buffer.h"

namespace matlane::kernels::cuda {

inline void Must(const absl::Status& status) {
  if (status.ok()) return;
  std::printf("error: %s\n", status.ToString().c_str());
  std::fflush(stdout);
  std::_Exit(EXIT_FAILURE);
}

template <typename T>
T Must(absl::StatusOr<T> value) {
  Must(value.status());
  return *std::move(value);
}

#define MUST_CALL(function, ...) Must(Check(function(__VA_ARGS__), #function))

class Card {
 public:
  Card() {
    MUST_CALL(cudaSetDevice, 0);
    cudaDeviceProp properties = {};
    MUST_CALL(cudaGetDeviceProperties, &properties, 0);
    pool_ = Must(MemoryPool::Create(0, properties.totalGlobalMem / 5 * 4, health_));
    context_ = Must(Context::Create(*pool_, /*staging_bytes=*/int64_t{16} << 20));
  }

  Context& context() { return *context_; }

  // Lasts until ReleaseAll.
  std::byte* Allocate(int64_t bytes) {
    return blocks_.emplace_back(Must(pool_->AllocateExtra(bytes, context_->stream()))).get();
  }

  void ReleaseAll() { blocks_.clear(); }

  template <typename T>
  T* Upload(std::vector<T> host) {
    const Extent extent = ExtentOf(host);
    std::byte* device = Allocate(extent.size);
    Must(context_->staging().Upload({&extent, 1}, device));
    return reinterpret_cast<T*>(device);
  }

  template <typename T>
  std::vector<T> Download(const T* device, int64_t count) {
    std::vector<T> host(count);
    const Extent extent = ExtentOf(host);
    Must(context_->staging().Download({&extent, 1}, reinterpret_cast<const std::byte*>(device)));
    return host;
  }

 private:
  template <typename T>
  static Extent ExtentOf(std::vector<T>& host) {
    return {reinterpret_cast<std::byte*>(host.data()), 0,
            static_cast<int64_t>(host.size() * sizeof(T))};
  }

  Health health_;
  std::unique_ptr<MemoryPool> pool_;
  std::unique_ptr<Context> context_;
  std::vector<MemoryPool::Block> blocks_;
};

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_TESTS_GPU_CARD_H_
