#include "kernels/cuda/runtime/context.h"

#include "kernels/cuda/runtime/errors.h"

namespace matlane::kernels::cuda {

absl::StatusOr<std::unique_ptr<Context>> Context::Create(MemoryPool& pool, int64_t staging_bytes,
                                                         const PinnedMemory* pinned) {
  std::unique_ptr<Context> context(new Context(pool, pinned));
  RETURN_IF_ERROR(context->Init(staging_bytes));
  return context;
}

absl::Status Context::Init(int64_t staging_bytes) {
  RETURN_IF_CUDA_ERROR(cudaStreamCreateWithFlags, stream_.out(), cudaStreamNonBlocking);
  RETURN_IF_CUDA_ERROR(cudaMalloc, workspace_.out(), kWorkspaceBytes);
  RETURN_IF_CUDA_ERROR(cublasCreate, blas_.out());
  // In this order: setting the stream drops the workspace.
  RETURN_IF_CUDA_ERROR(cublasSetStream, blas(), stream());
  RETURN_IF_CUDA_ERROR(cublasSetWorkspace, blas(), workspace(), kWorkspaceBytes);
  // Otherwise partial sums may be kept in float16.
  RETURN_IF_CUDA_ERROR(cublasSetMathMode, blas(), CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION);
  RETURN_IF_CUDA_ERROR(cublasLtCreate, blas_lt_.out());
  RETURN_IF_CUDA_ERROR(cusparseCreate, sparse_.out());
  RETURN_IF_CUDA_ERROR(cusparseSetStream, sparse(), stream());
  return staging_.Init(stream(), staging_bytes);
}

cudaDataType LibraryType(DType dtype) {
  switch (dtype) {
    case DType::kFloat64:
      return CUDA_R_64F;
    case DType::kFloat32:
      return CUDA_R_32F;
    case DType::kFloat16:
      return CUDA_R_16F;
    case DType::kBFloat16:
      return CUDA_R_16BF;
    case DType::kInt8:
      return CUDA_R_8I;
    default:
      return CUDA_R_32I;
  }
}

LibraryScalar::LibraryScalar(DType dtype, double value) {
  if (dtype == DType::kFloat64) {
    value_.float64 = value;
  } else if (IsFloat(dtype)) {
    value_.float32 = static_cast<float>(value);
  } else {
    value_.int32 = static_cast<int32_t>(value);
  }
}

}  // namespace matlane::kernels::cuda
