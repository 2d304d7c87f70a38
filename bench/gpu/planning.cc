// Times the host's planning of 1,024 queued small Gemms. It needs no card: the functions at the end
// take the place of the libraries' own, and do nothing. Planning is taken to end where the backend
// first turns to the card, to upload.

#include <cublasLt.h>
#include <cublas_v2.h>
#include <cuda_runtime_api.h>
#include <cusparse.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <optional>
#include <vector>

#include "absl/strings/str_format.h"
#include "base/allocator.h"
#include "kernels/cuda/cuda_backend.h"

namespace matlane::kernels {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kCalls = 1024;
constexpr int64_t kSide = 32;
constexpr int64_t kMatrixBytes = kSide * kSide * sizeof(float);
constexpr int kRuns = 301;

std::optional<Clock::time_point> first_use_of_card;

void UseCard() {
  if (!first_use_of_card) first_use_of_card = Clock::now();
}

// Nothing is ever read or written there.
void* MadeUpAddress(size_t bytes) {
  static uintptr_t next = uintptr_t{1} << 40;
  return reinterpret_cast<void*>(std::exchange(next, next + (bytes + 511) / 512 * 512));
}

Work SmallGemm(Backend& backend, bool resident) {
  Work work;
  const auto add = [&](ValueId::Role role) {
    return work.Add(
        role, resident
                  ? Storage::New(kMatrixBytes, {.device = *backend.AllocateOnDevice(kMatrixBytes)})
                  : *Buffer::Allocate(kMatrixBytes));
  };
  work.steps.emplace_back(Gemm{{{.m = kSide,
                                 .n = kSide,
                                 .k = kSide,
                                 .a = {add(ValueId::Role::kInput), DType::kFloat32, kSide},
                                 .b = {add(ValueId::Role::kInput), DType::kFloat32, kSide},
                                 .y = {add(ValueId::Role::kOutput), DType::kFloat32, kSide}}}});
  return work;
}

absl::StatusOr<double> MedianMicroseconds(Backend& backend, bool resident) {
  std::vector<Work> works(kCalls);
  std::vector<Work*> batch;
  batch.reserve(kCalls);
  for (Work& work : works) batch.push_back(&(work = SmallGemm(backend, resident)));
  std::vector<double> times;
  for (int run = 0; run < kRuns; ++run) {
    first_use_of_card.reset();
    const Clock::time_point start = Clock::now();
    backend.stream(0).Run(batch, [] {});
    RETURN_IF_ERROR(works[0].status);
    times.push_back(std::chrono::duration<double, std::micro>(*first_use_of_card - start).count());
  }
  std::ranges::sort(times);
  return times[kRuns / 2];
}

absl::Status TimePlanning() {
  ASSIGN_OR_RETURN(const std::unique_ptr<Backend> backend, NewCudaBackend({.streams = 1}));
  for (const bool resident : {false, true}) {
    ASSIGN_OR_RETURN(const double microseconds, MedianMicroseconds(*backend, resident));
    absl::PrintF("%d Gemms of 32x32x32, %s: planned in %.0f us\n", kCalls,
                 resident ? "resident and kept" : "sent and fetched", microseconds);
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace matlane::kernels

int main() {
  // As the server does.
  matlane::PoolFreedMemory();
  const absl::Status status = matlane::kernels::TimePlanning();
  if (!status.ok()) absl::PrintF("error: %s\n", status.ToString());
  return status.ok() ? EXIT_SUCCESS : EXIT_FAILURE;
}

using matlane::kernels::MadeUpAddress;
using matlane::kernels::UseCard;

// Handles stay null, and so are never destroyed.
#define SUCCEEDS(Status, function, ...) \
  Status function(__VA_ARGS__) { return {}; }

SUCCEEDS(cudaError_t, cudaSetDevice, int)
SUCCEEDS(cudaError_t, cudaStreamCreateWithFlags, cudaStream_t*, unsigned)
SUCCEEDS(cudaError_t, cudaEventCreateWithFlags, cudaEvent_t*, unsigned)
SUCCEEDS(cudaError_t, cudaEventRecord, cudaEvent_t, cudaStream_t)
SUCCEEDS(cudaError_t, cudaMemPoolCreate, cudaMemPool_t*, const cudaMemPoolProps*)
SUCCEEDS(cudaError_t, cudaMemPoolSetAttribute, cudaMemPool_t, cudaMemPoolAttr, void*)
SUCCEEDS(cudaError_t, cudaMalloc, void**, size_t)
SUCCEEDS(cudaError_t, cudaFreeAsync, void*, cudaStream_t)
SUCCEEDS(cudaError_t, cudaMemcpyAsync, void*, const void*, size_t, cudaMemcpyKind, cudaStream_t)
SUCCEEDS(cublasStatus_t, cublasCreate, cublasHandle_t*)
SUCCEEDS(cublasStatus_t, cublasSetStream, cublasHandle_t, cudaStream_t)
SUCCEEDS(cublasStatus_t, cublasSetWorkspace, cublasHandle_t, void*, size_t)
SUCCEEDS(cublasStatus_t, cublasSetMathMode, cublasHandle_t, cublasMath_t)
SUCCEEDS(cublasStatus_t, cublasLtCreate, cublasLtHandle_t*)
SUCCEEDS(cusparseStatus_t, cusparseCreate, cusparseHandle_t*)
SUCCEEDS(cusparseStatus_t, cusparseSetStream, cusparseHandle_t, cudaStream_t)
// Both come after an upload.
SUCCEEDS(cublasStatus_t, cublasGemmStridedBatchedEx, cublasHandle_t, cublasOperation_t,
         cublasOperation_t, int, int, int, const void*, const void*, cudaDataType, int, long long,
         const void*, cudaDataType, int, long long, const void*, void*, cudaDataType, int,
         long long, int, cublasComputeType_t, cublasGemmAlgo_t)
SUCCEEDS(cublasStatus_t, cublasGemmBatchedEx, cublasHandle_t, cublasOperation_t, cublasOperation_t,
         int, int, int, const void*, const void* const[], cudaDataType, int, const void* const[],
         cudaDataType, int, const void*, void* const[], cudaDataType, int, int, cublasComputeType_t,
         cublasGemmAlgo_t)

// An upload starts by asking whether its staging buffer is free.
cudaError_t cudaEventQuery(cudaEvent_t /*event*/) {
  UseCard();
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* card, int /*device*/) {
  card->major = 9;
  card->multiProcessorCount = 132;
  return cudaSuccess;
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* /*kernel*/) {
  attributes->ptxVersion = 90;
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* free_bytes, size_t* total_bytes) {
  *free_bytes = *total_bytes = size_t{80} << 30;
  return cudaSuccess;
}

cudaError_t cudaMallocFromPoolAsync(void** data, size_t bytes, cudaMemPool_t /*pool*/,
                                    cudaStream_t /*stream*/) {
  *data = MadeUpAddress(bytes);
  return cudaSuccess;
}

cudaError_t cudaHostAlloc(void** data, size_t bytes, unsigned /*flags*/) {
  *data = std::malloc(bytes);
  return *data != nullptr ? cudaSuccess : cudaErrorMemoryAllocation;
}

cudaError_t cudaFreeHost(void* data) {
  std::free(data);
  return cudaSuccess;
}
