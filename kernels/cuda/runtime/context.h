#ifndef MATLANE_KERNELS_CUDA_RUNTIME_CONTEXT_H_
#define MATLANE_KERNELS_CUDA_RUNTIME_CONTEXT_H_

#include <cublasLt.h>
#include <cublas_v2.h>
#include <cuda_runtime_api.h>
#include <cusparse.h>

#include <memory>

#include "absl/status/statusor.h"
#include "kernels/cuda/runtime/memory_pool.h"
#include "kernels/cuda/runtime/owned.h"
#include "kernels/cuda/runtime/staging_ring.h"
#include "matlane/dtype.h"

namespace matlane::kernels::cuda {

// What one stream owns for life. One thread at a time may use it, with its device current.
class Context {
 public:
  // What cuBLAS asks for on Hopper. The others borrow it, since calls on a stream never overlap.
  static constexpr int64_t kWorkspaceBytes = int64_t{32} << 20;

  // `pool` and `pinned` must outlive the context. Create contexts on one thread: cuSPARSE's
  // start-up has a race.
  static absl::StatusOr<std::unique_ptr<Context>> Create(MemoryPool& pool, int64_t staging_bytes,
                                                         const PinnedMemory* pinned = nullptr);

  cudaStream_t stream() const { return stream_.get(); }
  cublasHandle_t blas() const { return blas_.get(); }
  cublasLtHandle_t blas_lt() const { return blas_lt_.get(); }
  cusparseHandle_t sparse() const { return sparse_.get(); }
  void* workspace() const { return workspace_.get(); }
  MemoryPool& pool() const { return pool_; }
  StagingRing& staging() { return staging_; }

 private:
  Context(MemoryPool& pool, const PinnedMemory* pinned)
      : pool_(pool), staging_(pool.health(), pinned) {}
  absl::Status Init(int64_t staging_bytes);

  MemoryPool& pool_;
  Owned<cudaStream_t, cudaStreamDestroy> stream_;
  Owned<void*, cudaFree> workspace_;
  Owned<cublasHandle_t, cublasDestroy> blas_;
  Owned<cublasLtHandle_t, cublasLtDestroy> blas_lt_;
  Owned<cusparseHandle_t, cusparseDestroy> sparse_;
  StagingRing staging_;
};

// The libraries' name for a float dtype, int8 or int32.
cudaDataType LibraryType(DType dtype);

// alpha or beta as the libraries read it: in the type of the arithmetic on `dtype`.
class LibraryScalar {
 public:
  LibraryScalar(DType dtype, double value);
  const void* get() const { return &value_; }

  // Whether the library would see 0, and so skip an operand whose NaN must spread.
  static bool Vanishes(DType dtype, double value) {
    return dtype == DType::kFloat64 ? value == 0 : static_cast<float>(value) == 0;
  }

 private:
  union {
    double float64;
    float float32;
    int32_t int32;
  } value_;
};

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_RUNTIME_CONTEXT_H_
