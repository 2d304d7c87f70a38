// The stand-in for cuBLASLt. Its heuristic picks a kernel that needs all that it is allowed, and
// NaN in C survives beta = 0.

#include <cublasLt.h>

#include <cstring>

#include "tests/kernels/cuda/emulation/device.h"
#include "tests/kernels/cuda/emulation/product.h"

using matlane::emulation::Aligned;
using matlane::emulation::Call;
using matlane::emulation::DTypeOf;
using matlane::emulation::Memory;
using matlane::emulation::Product;
using matlane::emulation::Require;

struct cublasLtContext {};

struct cublasLtMatmulDescOpaque_t {
  cublasComputeType_t compute;
  int32_t operations[2] = {CUBLAS_OP_N, CUBLAS_OP_N};
  uint32_t epilogue = 1;
  const void* bias = nullptr;
};

struct cublasLtMatrixLayoutOpaque_t {
  cudaDataType type;
  int64_t rows, cols, leading;
};

struct cublasLtMatmulPreferenceOpaque_t {
  cublasLtMatmulAlgo_t most = {{256, 256, 256, 256}, 0};
  uint32_t reductions = 7;
};

namespace {

template <typename Handle>
cublasStatus_t Create(const char* name, Handle** handle, Handle value) {
  const Call call(name);
  if (const auto error = call.LibraryError(CUBLAS_STATUS_EXECUTION_FAILED)) return error;
  *handle = call.New(value);
  return CUBLAS_STATUS_SUCCESS;
}

template <typename Handle>
cublasStatus_t Destroy(const char* name, Handle* handle) {
  Call(name).Delete(handle);
  return CUBLAS_STATUS_SUCCESS;
}

template <typename T>
cublasStatus_t Set(T* attribute, const void* value, size_t bytes) {
  Require(bytes == sizeof(T), "a cuBLASLt attribute of the wrong size");
  std::memcpy(static_cast<void*>(attribute), value, bytes);
  return CUBLAS_STATUS_SUCCESS;
}

}  // namespace

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) { return Create(__func__, handle, {}); }
cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) { return Destroy(__func__, handle); }

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* operation,
                                        cublasComputeType_t compute, cudaDataType scalars) {
  Require(scalars == (compute == CUBLAS_COMPUTE_64F ? CUDA_R_64F : CUDA_R_32F),
          "scalars of another type than the arithmetic");
  return Create(__func__, operation, {compute});
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t operation) {
  return Destroy(__func__, operation);
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t operation,
                                              cublasLtMatmulDescAttributes_t attribute,
                                              const void* value, size_t bytes) {
  if (attribute == CUBLASLT_MATMUL_DESC_EPILOGUE) return Set(&operation->epilogue, value, bytes);
  if (attribute == CUBLASLT_MATMUL_DESC_BIAS_POINTER) return Set(&operation->bias, value, bytes);
  return Set(&operation->operations[attribute], value, bytes);
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type,
                                          uint64_t rows, uint64_t cols, int64_t leading) {
  return Create(__func__, layout,
                {type, static_cast<int64_t>(rows), static_cast<int64_t>(cols), leading});
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
  return Destroy(__func__, layout);
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* preference) {
  return Create(__func__, preference, {});
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) {
  return Destroy(__func__, preference);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t preference,
                                                    cublasLtMatmulPreferenceAttributes_t attribute,
                                                    const void* value, size_t bytes) {
  switch (attribute) {
    case CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES:
      return Set(&preference->most.workspace_bytes, value, bytes);
    case CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK:
      return Set(&preference->reductions, value, bytes);
    default:
      return Set(&preference->most.alignments[attribute], value, bytes);
  }
}

// If it is made to "drop", it finds nothing.
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t /*operation*/, cublasLtMatrixLayout_t /*a*/,
    cublasLtMatrixLayout_t /*b*/, cublasLtMatrixLayout_t /*c*/, cublasLtMatrixLayout_t /*d*/,
    cublasLtMatmulPreference_t preference, int /*wanted*/,
    cublasLtMatmulHeuristicResult_t results[], int* found) {
  const Call call(__func__);
  if (const auto error = call.LibraryError(CUBLAS_STATUS_EXECUTION_FAILED)) return error;
  Require(preference->reductions == CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE,
          "cuBLASLt may keep partial sums in float16");
  *found = call.device.dropping ? 0 : 1;
  if (*found > 0) results[0] = {preference->most, CUBLAS_STATUS_SUCCESS};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t operation,
                              const void* alpha, const void* a, cublasLtMatrixLayout_t a_layout,
                              const void* b, cublasLtMatrixLayout_t b_layout, const void* beta,
                              const void* c, cublasLtMatrixLayout_t c_layout, void* d,
                              cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t* algo,
                              void* workspace, size_t workspace_bytes, cudaStream_t stream) {
  const Call call(__func__);
  if (const auto error = call.LibraryError(CUBLAS_STATUS_EXECUTION_FAILED)) return error;
  const auto op_a = static_cast<cublasOperation_t>(operation->operations[0]);
  const auto op_b = static_cast<cublasOperation_t>(operation->operations[1]);
  const auto shape = [](cublasLtMatrixLayout_t layout, cublasOperation_t op) {
    return op == CUBLAS_OP_N ? std::pair(layout->rows, layout->cols)
                             : std::pair(layout->cols, layout->rows);
  };
  const auto [m, k] = shape(a_layout, op_a);
  const int64_t n = d_layout->cols;
  Require(m == d_layout->rows && shape(b_layout, op_b) == std::pair(k, n),
          "cuBLASLt operands whose shapes disagree");
  Require(c == d && c_layout == d_layout, "a C apart from D, whose broadcast has a known fault");
  Require(a_layout->type == d_layout->type && b_layout->type == d_layout->type,
          "mixed types with a bias");
  Require(operation->epilogue == CUBLASLT_EPILOGUE_BIAS && operation->bias != nullptr &&
              Aligned(operation->bias, 16),
          "a bias that is absent, or not aligned to 16");
  const matlane::DType dtype = DTypeOf(d_layout->type);
  const uint32_t* alignment = algo->alignments;
  for (const auto& [data, layout] :
       {std::pair{a, a_layout}, {b, b_layout}, {c, c_layout}, {c, d_layout}}) {
    Require(Aligned(data, *alignment) && layout->leading * SizeOf(dtype) % *alignment == 0,
            "an operand that is less aligned than the heuristic was told");
    ++alignment;
  }
  Require(workspace_bytes >= algo->workspace_bytes && Aligned(workspace, 256) &&
              call.device.Holds(Memory::kDevice, workspace, workspace_bytes),
          "a workspace that is too small, or not aligned device memory");
  Product p = Checked(Product{op_a, op_b, m, n, k, a_layout->leading, b_layout->leading,
                              d_layout->leading, dtype, dtype, operation->compute},
                      alpha, beta);
  p.bias = operation->bias;
  call.device.Enqueue(stream, [=] { Multiply(p, a, b, d, /*reads_c=*/true); });
  return CUBLAS_STATUS_SUCCESS;
}
