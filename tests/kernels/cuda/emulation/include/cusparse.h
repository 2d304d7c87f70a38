// Stands in for the part of cuSPARSE that Matlane and its benchmarks use.

#ifndef MATLANE_TESTS_KERNELS_CUDA_EMULATION_INCLUDE_CUSPARSE_H_
#define MATLANE_TESTS_KERNELS_CUDA_EMULATION_INCLUDE_CUSPARSE_H_

#include "cuda_runtime_api.h"

enum cusparseStatus_t : int {
  CUSPARSE_STATUS_SUCCESS = 0,
  CUSPARSE_STATUS_ALLOC_FAILED = 2,
  CUSPARSE_STATUS_INVALID_VALUE = 3,
  CUSPARSE_STATUS_EXECUTION_FAILED = 6,
  CUSPARSE_STATUS_NOT_SUPPORTED = 10,
};
enum cusparseOperation_t { CUSPARSE_OPERATION_NON_TRANSPOSE, CUSPARSE_OPERATION_TRANSPOSE };
enum cusparseIndexType_t { CUSPARSE_INDEX_32I };
enum cusparseIndexBase_t { CUSPARSE_INDEX_BASE_ZERO };
enum cusparseOrder_t { CUSPARSE_ORDER_ROW };
enum cusparseSDDMMAlg_t { CUSPARSE_SDDMM_ALG_DEFAULT };
enum cusparseSpMMAlg_t {
  CUSPARSE_SPMM_CSR_ALG1,
  CUSPARSE_SPMM_CSR_ALG2,
  CUSPARSE_SPMM_CSR_ALG3,
  CUSPARSE_SPMM_BSR_ALG1,
  CUSPARSE_SPMM_COO_ALG1,
  CUSPARSE_SPMM_COO_ALG2,
  CUSPARSE_SPMM_COO_ALG3,
  CUSPARSE_SPMM_COO_ALG4,
};
enum cusparseSpMVAlg_t {
  CUSPARSE_SPMV_CSR_ALG1,
  CUSPARSE_SPMV_CSR_ALG2,
  CUSPARSE_SPMV_COO_ALG1,
  CUSPARSE_SPMV_COO_ALG2,
};

using cusparseHandle_t = struct cusparseContext*;
using cusparseSpMatDescr_t = struct cusparseSpMatDescr*;
using cusparseDnMatDescr_t = struct cusparseDnMatDescr*;
using cusparseDnVecDescr_t = struct cusparseDnVecDescr*;

const char* cusparseGetErrorString(cusparseStatus_t status);
cusparseStatus_t cusparseCreate(cusparseHandle_t* handle);
cusparseStatus_t cusparseDestroy(cusparseHandle_t handle);
cusparseStatus_t cusparseSetStream(cusparseHandle_t handle, cudaStream_t stream);

cusparseStatus_t cusparseCreateCsr(cusparseSpMatDescr_t* matrix, int64_t rows, int64_t cols,
                                   int64_t entries, void* offsets, void* columns, void* values,
                                   cusparseIndexType_t, cusparseIndexType_t, cusparseIndexBase_t,
                                   cudaDataType type);
cusparseStatus_t cusparseCreateBsr(cusparseSpMatDescr_t* matrix, int64_t rows, int64_t cols,
                                   int64_t entries, int64_t block_rows, int64_t block_cols,
                                   void* offsets, void* columns, void* values, cusparseIndexType_t,
                                   cusparseIndexType_t, cusparseIndexBase_t, cudaDataType type,
                                   cusparseOrder_t);
cusparseStatus_t cusparseCreateCoo(cusparseSpMatDescr_t* matrix, int64_t rows, int64_t cols,
                                   int64_t entries, void* row_indices, void* columns, void* values,
                                   cusparseIndexType_t, cusparseIndexBase_t, cudaDataType type);
cusparseStatus_t cusparseDestroySpMat(const cusparseSpMatDescr* matrix);
cusparseStatus_t cusparseCreateDnMat(cusparseDnMatDescr_t* matrix, int64_t rows, int64_t cols,
                                     int64_t leading, void* values, cudaDataType type,
                                     cusparseOrder_t);
cusparseStatus_t cusparseDestroyDnMat(const cusparseDnMatDescr* matrix);
cusparseStatus_t cusparseCreateDnVec(cusparseDnVecDescr_t* vector, int64_t size, void* values,
                                     cudaDataType type);
cusparseStatus_t cusparseDestroyDnVec(const cusparseDnVecDescr* vector);

// A routine and its query of the buffer's size differ only in their last parameter.
template <typename Last>
using EmulatedSddmm = cusparseStatus_t(cusparseHandle_t, cusparseOperation_t, cusparseOperation_t,
                                       const void* alpha, const cusparseDnMatDescr* a,
                                       const cusparseDnMatDescr* b, const void* beta,
                                       cusparseSpMatDescr* c, cudaDataType compute,
                                       cusparseSDDMMAlg_t, Last);
EmulatedSddmm<size_t*> cusparseSDDMM_bufferSize;
EmulatedSddmm<void*> cusparseSDDMM_preprocess, cusparseSDDMM;

template <typename Last>
using EmulatedSpmm = cusparseStatus_t(cusparseHandle_t, cusparseOperation_t, cusparseOperation_t,
                                      const void* alpha, const cusparseSpMatDescr* a,
                                      const cusparseDnMatDescr* b, const void* beta,
                                      cusparseDnMatDescr* c, cudaDataType compute,
                                      cusparseSpMMAlg_t, Last);
EmulatedSpmm<size_t*> cusparseSpMM_bufferSize;
EmulatedSpmm<void*> cusparseSpMM_preprocess, cusparseSpMM;

template <typename Last>
using EmulatedSpmv = cusparseStatus_t(cusparseHandle_t, cusparseOperation_t, const void* alpha,
                                      const cusparseSpMatDescr* a, const cusparseDnVecDescr* x,
                                      const void* beta, cusparseDnVecDescr* y, cudaDataType compute,
                                      cusparseSpMVAlg_t, Last);
EmulatedSpmv<size_t*> cusparseSpMV_bufferSize;
EmulatedSpmv<void*> cusparseSpMV_preprocess, cusparseSpMV;

#endif  // MATLANE_TESTS_KERNELS_CUDA_EMULATION_INCLUDE_CUSPARSE_H_
