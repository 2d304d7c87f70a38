#include "kernels/cuda/runtime/errors.h"

namespace matlane::kernels::cuda {
namespace {

// The errors after which, by the runtime's manual, the process must be restarted.
bool Poisons(int error) {
  switch (error) {
    case 214:  // Uncorrectable ECC error.
    case 226:  // An exception contained by the GPU.
    case 700:  // Illegal address.
    case 702:  // Launch timed out.
    case 710:  // Assertion.
    case 721:  // Tensor memory leak.
    case 810:  // Ended by the MPS server.
    case 911:  // Fault in an external device.
      return true;
    default:
      return error >= 714 && error <= 719;  // Bad stack, instruction, alignment or launch.
  }
}

absl::Status Failure(const char* call, const char* reason, bool out_of_memory) {
  return {out_of_memory ? absl::StatusCode::kResourceExhausted : absl::StatusCode::kInternal,
          absl::StrCat(call, ": ", reason)};
}

}  // namespace

absl::Status Check(cudaError_t error, const char* call) {
  if (error == cudaSuccess) return absl::OkStatus();
  if (Poisons(error)) {
    return absl::UnavailableError(absl::StrCat(call, ": ", cudaGetErrorString(error)));
  }
  // Left in place, the error would be blamed on this thread's next library call.
  cudaGetLastError();
  return Failure(call, cudaGetErrorString(error), error == cudaErrorMemoryAllocation);
}

absl::Status Check(cublasStatus_t error, const char* call) {
  if (error == CUBLAS_STATUS_SUCCESS) return absl::OkStatus();
  return Failure(call, cublasGetStatusString(error), error == CUBLAS_STATUS_ALLOC_FAILED);
}

absl::Status Check(cusparseStatus_t error, const char* call) {
  if (error == CUSPARSE_STATUS_SUCCESS) return absl::OkStatus();
  return Failure(call, cusparseGetErrorString(error), error == CUSPARSE_STATUS_ALLOC_FAILED);
}

}  // namespace matlane::kernels::cuda
