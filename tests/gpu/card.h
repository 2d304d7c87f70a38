// Direct use of device 0, for the probes and the benchmarks' peers. Any error ends the process.

#ifndef MATLANE_TESTS_GPU_CARD_H_
#define MATLANE_TESTS_GPU_CARD_H_

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/cuda/runtime/errors.h"
#include "kernels/cuda/runtime/owned.h"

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

// An event that is awaited by spinning, which is the quickest way.
class SpinEvent {
 public:
  explicit SpinEvent(bool timed) {
    MUST_CALL(cudaSetDevice, 0);
    MUST_CALL(cudaEventCreateWithFlags, event_.out(), timed ? 0 : cudaEventDisableTiming);
  }

  void Record(cudaStream_t stream) const { MUST_CALL(cudaEventRecord, event_.get(), stream); }

  void Await() const {
    cudaError_t error = cudaErrorNotReady;
    while (error == cudaErrorNotReady) error = cudaEventQuery(event_.get());
    Must(Check(error, "cudaEventQuery"));
    // "Not ready" may linger as the last error, and be blamed on the next launch.
    cudaGetLastError();
  }

  double SecondsSince(const SpinEvent& start) const {
    float milliseconds = 0;
    MUST_CALL(cudaEventElapsedTime, &milliseconds, start.event_.get(), event_.get());
    return milliseconds * 1e-3;
  }

 private:
  OwnedEvent event_;
};

// A stream with its own event, library handles and memory.
class Card {
 public:
  Card() {
    MUST_CALL(cudaStreamCreateWithFlags, stream_.out(), cudaStreamNonBlocking);
    MUST_CALL(cudaHostAlloc, pinned_.out(), kPinnedBytes, cudaHostAllocDefault);
    MUST_CALL(cudaMalloc, workspace_.out(), kWorkspaceBytes);
    MUST_CALL(cublasCreate, blas_.out());
    MUST_CALL(cublasSetStream, blas(), stream());
    MUST_CALL(cublasSetWorkspace, blas(), workspace(), kWorkspaceBytes);
    // As accurate as Matlane must be.
    MUST_CALL(cublasSetMathMode, blas(), CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION);
    MUST_CALL(cusparseCreate, sparse_.out());
    MUST_CALL(cusparseSetStream, sparse(), stream());
  }

  cudaStream_t stream() const { return stream_.get(); }
  cublasHandle_t blas() const { return blas_.get(); }
  cusparseHandle_t sparse() const { return sparse_.get(); }
  void* workspace() const { return workspace_.get(); }

  void Wait() const {
    done_.Record(stream());
    done_.Await();
  }

  // Lasts until ReleaseAll.
  std::byte* Allocate(int64_t bytes) {
    MUST_CALL(cudaMalloc, blocks_.emplace_back().out(), std::max<int64_t>(bytes, 1));
    return static_cast<std::byte*>(blocks_.back().get());
  }

  void ReleaseAll() {
    Wait();
    blocks_.clear();
  }

  absl::Status EnqueueCopy(const void* from, void* to, int64_t bytes) const {
    return Check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, stream()),
                 "cudaMemcpyAsync");
  }

  std::byte* CopyToDevice(std::span<const std::byte> host) {
    std::byte* device = Allocate(std::ssize(host));
    for (size_t at = 0; at < host.size(); at += kPinnedBytes) {
      const size_t bytes = std::min(kPinnedBytes, host.size() - at);
      std::memcpy(pinned_.get(), &host[at], bytes);
      MUST_CALL(cudaMemcpyAsync, device + at, pinned_.get(), bytes, cudaMemcpyHostToDevice,
                stream());
      Wait();
    }
    return device;
  }

  void CopyToHost(const std::byte* device, std::span<std::byte> host) const {
    for (size_t at = 0; at < host.size(); at += kPinnedBytes) {
      const size_t bytes = std::min(kPinnedBytes, host.size() - at);
      MUST_CALL(cudaMemcpyAsync, pinned_.get(), device + at, bytes, cudaMemcpyDeviceToHost,
                stream());
      Wait();
      std::memcpy(&host[at], pinned_.get(), bytes);
    }
  }

  template <typename T>
  T* Upload(const std::vector<T>& host) {
    return reinterpret_cast<T*>(CopyToDevice(std::as_bytes(std::span(host))));
  }

  template <typename T>
  std::vector<T> Download(const T* device, int64_t count) const {
    std::vector<T> host(count);
    CopyToHost(reinterpret_cast<const std::byte*>(device), std::as_writable_bytes(std::span(host)));
    return host;
  }

 private:
  static constexpr size_t kPinnedBytes = size_t{8} << 20;
  static constexpr size_t kWorkspaceBytes = size_t{32} << 20;

  SpinEvent done_{/*timed=*/false};
  Owned<cudaStream_t, cudaStreamDestroy> stream_;
  Owned<void*, cudaFreeHost> pinned_;
  Owned<void*, cudaFree> workspace_;
  Owned<cublasHandle_t, cublasDestroy> blas_;
  Owned<cusparseHandle_t, cusparseDestroy> sparse_;
  std::deque<Owned<void*, cudaFree>> blocks_;
};

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_TESTS_GPU_CARD_H_
