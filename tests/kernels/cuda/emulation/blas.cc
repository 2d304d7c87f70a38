// The stand-in for cuBLAS.

#include <cublas_v2.h>

#include <vector>

#include "tests/kernels/cuda/emulation/device.h"
#include "tests/kernels/cuda/emulation/product.h"

using matlane::DType;
using matlane::emulation::Aligned;
using matlane::emulation::Call;
using matlane::emulation::DTypeOf;
using matlane::emulation::Memory;
using matlane::emulation::Product;
using matlane::emulation::Require;
using matlane::emulation::RequireDeviceArray;

struct cublasContext {
  cudaStream_t stream = nullptr;
  bool has_workspace = false;
  cublasMath_t math = CUBLAS_DEFAULT_MATH;
};

namespace {

constexpr int kMostMembers = 65'535;

// `p` with the scalars of its group.
Product Checked(cublasHandle_t handle, const Product& p, const void* alphas, const void* betas,
                int group = 0) {
  Require(handle->has_workspace, "cuBLAS without a workspace, which cublasSetStream drops");
  Require(handle->math == CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION,
          "cuBLAS may keep partial sums in float16");
  return matlane::emulation::Checked(p, alphas, betas, group);
}

template <typename T>
T* Advance(T* data, DType dtype, int64_t elements) {
  return reinterpret_cast<T*>(reinterpret_cast<uintptr_t>(data) + elements * SizeOf(dtype));
}

// For the calls that take arrays of pointers.
void EnqueueMembers(const Call& call, cublasHandle_t handle, const std::vector<Product>& members,
                    const void* const a[], const void* const b[], void* const c[], bool reads_c) {
  Require(!members.empty() && members.size() <= kMostMembers, "a batch of an illegal size");
  call.device.calls["cuBLAS members"] += std::ssize(members);
  call.device.Enqueue(handle->stream, [=] {
    for (const void* pointers : std::initializer_list<const void*>{a, b, c}) {
      RequireDeviceArray(pointers, DType::kInt64, std::ssize(members));
    }
    for (size_t i = 0; i < members.size(); ++i) {
      Require(Aligned(a[i], 16) && Aligned(b[i], 16) && Aligned(c[i], 16),
              "a misaligned pointer in an array");
      Multiply(members[i], a[i], b[i], c[i], reads_c);
    }
  });
}

}  // namespace

const char* cublasGetStatusString(cublasStatus_t /*status*/) { return "an emulated cuBLAS error"; }

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  const Call call(__func__);
  if (const auto error = call.LibraryError(CUBLAS_STATUS_EXECUTION_FAILED)) return error;
  *handle = call.New(cublasContext{});
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  Call(__func__).Delete(handle);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  handle->has_workspace = false;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void* workspace, size_t bytes) {
  const Call call(__func__);
  Require(call.device.Holds(Memory::kDevice, workspace, bytes) && Aligned(workspace, 256),
          "a workspace that is not aligned device memory");
  handle->has_workspace = true;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
  handle->math = mode;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGemmStridedBatchedEx(
    cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b, int m, int n, int k,
    const void* alpha, const void* a, cudaDataType a_type, int lda, long long a_stride,
    const void* b, cudaDataType b_type, int ldb, long long b_stride, const void* beta, void* c,
    cudaDataType c_type, int ldc, long long c_stride, int count, cublasComputeType_t compute,
    cublasGemmAlgo_t /*algorithm*/) {
  const Call call(__func__);
  if (const auto error = call.LibraryError(CUBLAS_STATUS_EXECUTION_FAILED)) return error;
  const Product p = Checked(
      handle, {op_a, op_b, m, n, k, lda, ldb, ldc, DTypeOf(a_type), DTypeOf(c_type), compute},
      alpha, beta);
  Require(a_type == b_type, "mixed operands, which cuBLAS does not take");
  Require(count >= 1 && count <= kMostMembers, "a batch of an illegal size");
  Require(count == 1 || (a_stride >= 0 && b_stride >= 0 && c_stride > 0), "an illegal stride");
  Require(p.input != DType::kInt8 || (count == 1 && Aligned(a, 4) && Aligned(b, 4) &&
                                      Aligned(c, 4) && (lda | ldb | ldc) % 4 == 0),
          "int8 operands that are batched, or not in multiples of 4");
  call.device.calls["cuBLAS members"] += count;
  call.device.Enqueue(handle->stream, [=] {
    for (int64_t i = 0; i < count; ++i) {
      Multiply(p, Advance(a, p.input, i * a_stride), Advance(b, p.input, i * b_stride),
               Advance(c, p.output, i * c_stride), /*reads_c=*/false);
    }
  });
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b,
                            int m, int n, int k, const void* alpha, const void* a,
                            cudaDataType a_type, int lda, const void* b, cudaDataType b_type,
                            int ldb, const void* beta, void* c, cudaDataType c_type, int ldc,
                            cublasComputeType_t compute, cublasGemmAlgo_t algorithm) {
  return cublasGemmStridedBatchedEx(handle, op_a, op_b, m, n, k, alpha, a, a_type, lda, 0, b,
                                    b_type, ldb, 0, beta, c, c_type, ldc, 0, 1, compute, algorithm);
}

cublasStatus_t cublasGemmGroupedBatchedEx(
    cublasHandle_t handle, const cublasOperation_t op_a[], const cublasOperation_t op_b[],
    const int m[], const int n[], const int k[], const void* alphas, const void* const a[],
    cudaDataType a_type, const int lda[], const void* const b[], cudaDataType b_type,
    const int ldb[], const void* betas, void* const c[], cudaDataType c_type, const int ldc[],
    int groups, const int counts[], cublasComputeType_t compute) {
  const Call call(__func__);
  if (const auto error = call.LibraryError(CUBLAS_STATUS_EXECUTION_FAILED)) return error;
  Require(a_type == b_type && a_type == c_type, "mixed types in a grouped call");
  Require(!call.device.Holds(Memory::kDevice, m, 1), "a grouped call's shapes on the device");
  std::vector<Product> members;
  for (int g = 0; g < groups; ++g) {
    const Product p = Checked(handle,
                              {op_a[g], op_b[g], m[g], n[g], k[g], lda[g], ldb[g], ldc[g],
                               DTypeOf(a_type), DTypeOf(c_type), compute},
                              alphas, betas, g);
    members.insert(members.end(), counts[g], p);
  }
  EnqueueMembers(call, handle, members, a, b, c, /*reads_c=*/true);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGemmBatchedEx(cublasHandle_t handle, cublasOperation_t op_a,
                                   cublasOperation_t op_b, int m, int n, int k, const void* alpha,
                                   const void* const a[], cudaDataType a_type, int lda,
                                   const void* const b[], cudaDataType b_type, int ldb,
                                   const void* beta, void* const c[], cudaDataType c_type, int ldc,
                                   int count, cublasComputeType_t compute,
                                   cublasGemmAlgo_t /*algorithm*/) {
  const Call call(__func__);
  if (const auto error = call.LibraryError(CUBLAS_STATUS_EXECUTION_FAILED)) return error;
  const Product p = Checked(
      handle, {op_a, op_b, m, n, k, lda, ldb, ldc, DTypeOf(a_type), DTypeOf(c_type), compute},
      alpha, beta);
  Require(a_type == b_type && IsFloat(p.input), "operands in a batch that are mixed, or int8");
  EnqueueMembers(call, handle, std::vector<Product>(count, p), a, b, c, /*reads_c=*/false);
  return CUBLAS_STATUS_SUCCESS;
}
