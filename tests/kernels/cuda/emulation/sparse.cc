// The stand-in for cuSPARSE. It refuses the cases in which version 12.6 is known to be wrong, and
// lets NaN in a result survive beta = 0.

#include <cusparse.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <vector>

#include "tensor/scalar.h"
#include "tests/kernels/cuda/emulation/device.h"

using matlane::DType;
using matlane::LoadScalar;
using matlane::StoreScalar;
using matlane::emulation::Call;
using matlane::emulation::DTypeOf;
using matlane::emulation::Require;
using matlane::emulation::RequireDeviceArray;

struct cusparseContext {
  cudaStream_t stream = nullptr;
};

struct cusparseSpMatDescr {
  // Calls visit(row, column, value index) for each element.
  template <typename Visit>
  void ForEach(Visit visit) const {
    RequireDeviceArray(columns, DType::kInt32, entries);
    RequireDeviceArray(values, dtype, entries * side * side);
    const std::vector<int32_t> offsets = Offsets();
    Require(offsets[0] == 0 && offsets[rows] == entries, "offsets that disagree with nnz");
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t e = offsets[row]; e < offsets[row + 1]; ++e) {
        Require(columns[e] >= 0 && columns[e] < cols, "a column outside the matrix");
        for (int64_t i = 0; i < side * side; ++i) {
          visit(row * side + i / side, columns[e] * side + i % side, e * side * side + i);
        }
      }
    }
  }

  std::vector<int32_t> Offsets() const {
    RequireDeviceArray(row_array, DType::kInt32, coo ? entries : rows + 1);
    if (!coo) return {row_array, row_array + rows + 1};
    Require(std::is_sorted(row_array, row_array + entries), "COO that is not sorted by row");
    std::vector<int32_t> offsets(rows + 1);
    for (int64_t row = 0; row <= rows; ++row) {
      offsets[row] = std::lower_bound(row_array, row_array + entries, row) - row_array;
    }
    return offsets;
  }

  int64_t rows, cols, entries, side;
  // Each entry's row in COO, and otherwise each row's offset.
  const int32_t* row_array;
  const int32_t* columns;
  void* values;
  DType dtype;
  bool coo = false;
};

struct cusparseDnMatDescr {
  double At(int64_t row, int64_t col) const {
    return LoadScalar(values, dtype, row * leading + col);
  }

  int64_t rows, cols, leading;
  void* values;
  DType dtype;
};

struct cusparseDnVecDescr {
  cusparseDnMatDescr column;
};

namespace {

constexpr auto kAsIs = CUSPARSE_OPERATION_NON_TRANSPOSE;

struct Scalars {
  double alpha, beta;
};

// What both routines ask of their arguments.
Scalars Validate(const cusparseSpMatDescr& sparse, const cusparseDnMatDescr& left,
                 const cusparseDnMatDescr& right, const void* alpha, const void* beta,
                 cudaDataType compute) {
  Require(left.dtype == sparse.dtype && right.dtype == sparse.dtype &&
              compute == (sparse.dtype == DType::kFloat64 ? CUDA_R_64F : CUDA_R_32F),
          "types that cuSPARSE does not take");
  Require(sparse.entries > 0 && left.cols > 0, "an empty operand, which cuSPARSE leaves open");
  Require(left.rows == sparse.rows * sparse.side && right.rows == sparse.cols * sparse.side &&
              left.cols == right.cols,
          "cuSPARSE operands whose shapes disagree");
  for (const cusparseDnMatDescr* dense : {&left, &right}) {
    RequireDeviceArray(dense->values, dense->dtype,
                       (dense->rows - 1) * dense->leading + dense->cols);
  }
  const Scalars scalars = {LoadScalar(alpha, DTypeOf(compute), 0),
                           LoadScalar(beta, DTypeOf(compute), 0)};
  Require(scalars.alpha != 0, "alpha = 0, for which cuSPARSE need not read its operands");
  return scalars;
}

// Enqueues `compute`, which also overwrites the buffer.
void Enqueue(const Call& call, cusparseHandle_t handle, void* buffer,
             std::function<void()> compute) {
  const int64_t bytes = call.device.settings.sparse_buffer_bytes;
  call.device.Enqueue(handle->stream, [=, compute = std::move(compute)] {
    RequireDeviceArray(buffer, DType::kUInt8, bytes);
    std::memset(buffer, 0xff, bytes);
    compute();
  });
}

cusparseStatus_t BufferSize(const char* name, size_t* bytes) {
  const Call call(name);
  *bytes = call.device.settings.sparse_buffer_bytes;
  return call.LibraryError(CUSPARSE_STATUS_EXECUTION_FAILED);
}

}  // namespace

const char* cusparseGetErrorString(cusparseStatus_t /*status*/) {
  return "an emulated cuSPARSE error";
}

cusparseStatus_t cusparseCreate(cusparseHandle_t* handle) {
  const Call call(__func__);
  if (const auto error = call.LibraryError(CUSPARSE_STATUS_EXECUTION_FAILED)) return error;
  *handle = call.New(cusparseContext{});
  return CUSPARSE_STATUS_SUCCESS;
}

cusparseStatus_t cusparseDestroy(cusparseHandle_t handle) {
  Call(__func__).Delete(handle);
  return CUSPARSE_STATUS_SUCCESS;
}

cusparseStatus_t cusparseSetStream(cusparseHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUSPARSE_STATUS_SUCCESS;
}

cusparseStatus_t cusparseCreateCsr(cusparseSpMatDescr_t* matrix, int64_t rows, int64_t cols,
                                   int64_t entries, void* offsets, void* columns, void* values,
                                   cusparseIndexType_t offset_type, cusparseIndexType_t column_type,
                                   cusparseIndexBase_t base, cudaDataType type) {
  return cusparseCreateBsr(matrix, rows, cols, entries, 1, 1, offsets, columns, values, offset_type,
                           column_type, base, type, CUSPARSE_ORDER_ROW);
}

cusparseStatus_t cusparseCreateBsr(cusparseSpMatDescr_t* matrix, int64_t rows, int64_t cols,
                                   int64_t entries, int64_t block_rows, int64_t block_cols,
                                   void* offsets, void* columns, void* values, cusparseIndexType_t,
                                   cusparseIndexType_t, cusparseIndexBase_t, cudaDataType type,
                                   cusparseOrder_t) {
  if (entries > rows * cols || block_rows != block_cols) return CUSPARSE_STATUS_INVALID_VALUE;
  *matrix = Call(__func__).New(
      cusparseSpMatDescr{rows, cols, entries, block_rows, static_cast<int32_t*>(offsets),
                         static_cast<int32_t*>(columns), values, DTypeOf(type)});
  return CUSPARSE_STATUS_SUCCESS;
}

cusparseStatus_t cusparseCreateCoo(cusparseSpMatDescr_t* matrix, int64_t rows, int64_t cols,
                                   int64_t entries, void* row_indices, void* columns, void* values,
                                   cusparseIndexType_t index_type, cusparseIndexBase_t base,
                                   cudaDataType type) {
  const cusparseStatus_t status =
      cusparseCreateCsr(matrix, rows, cols, entries, row_indices, columns, values, index_type,
                        index_type, base, type);
  if (status == CUSPARSE_STATUS_SUCCESS) (*matrix)->coo = true;
  return status;
}

cusparseStatus_t cusparseDestroySpMat(const cusparseSpMatDescr* matrix) {
  Call(__func__).Delete(matrix);
  return CUSPARSE_STATUS_SUCCESS;
}

cusparseStatus_t cusparseCreateDnMat(cusparseDnMatDescr_t* matrix, int64_t rows, int64_t cols,
                                     int64_t leading, void* values, cudaDataType type,
                                     cusparseOrder_t) {
  if (leading < cols) return CUSPARSE_STATUS_INVALID_VALUE;
  *matrix = Call(__func__).New(cusparseDnMatDescr{rows, cols, leading, values, DTypeOf(type)});
  return CUSPARSE_STATUS_SUCCESS;
}

cusparseStatus_t cusparseDestroyDnMat(const cusparseDnMatDescr* matrix) {
  Call(__func__).Delete(matrix);
  return CUSPARSE_STATUS_SUCCESS;
}

cusparseStatus_t cusparseCreateDnVec(cusparseDnVecDescr_t* vector, int64_t size, void* values,
                                     cudaDataType type) {
  *vector = Call(__func__).New(cusparseDnVecDescr{{size, 1, 1, values, DTypeOf(type)}});
  return CUSPARSE_STATUS_SUCCESS;
}

cusparseStatus_t cusparseDestroyDnVec(const cusparseDnVecDescr* vector) {
  Call(__func__).Delete(vector);
  return CUSPARSE_STATUS_SUCCESS;
}

cusparseStatus_t cusparseSDDMM_bufferSize(cusparseHandle_t, cusparseOperation_t,
                                          cusparseOperation_t, const void*,
                                          const cusparseDnMatDescr*, const cusparseDnMatDescr*,
                                          const void*, cusparseSpMatDescr*, cudaDataType,
                                          cusparseSDDMMAlg_t, size_t* bytes) {
  return BufferSize(__func__, bytes);
}

cusparseStatus_t cusparseSDDMM_preprocess(cusparseHandle_t handle, cusparseOperation_t,
                                          cusparseOperation_t, const void*,
                                          const cusparseDnMatDescr*, const cusparseDnMatDescr*,
                                          const void*, cusparseSpMatDescr*, cudaDataType,
                                          cusparseSDDMMAlg_t, void* buffer) {
  Enqueue(Call(__func__), handle, buffer, [] {});
  return CUSPARSE_STATUS_SUCCESS;
}

cusparseStatus_t cusparseSDDMM(cusparseHandle_t handle, cusparseOperation_t op_a,
                               cusparseOperation_t op_b, const void* alpha,
                               const cusparseDnMatDescr* a, const cusparseDnMatDescr* b,
                               const void* beta, cusparseSpMatDescr* c, cudaDataType compute,
                               cusparseSDDMMAlg_t, void* buffer) {
  const Call call(__func__);
  if (const auto error = call.LibraryError(CUSPARSE_STATUS_EXECUTION_FAILED)) return error;
  Require(op_a == kAsIs && op_b != kAsIs, "SDDMM whose operands are not contiguous along k");
  Require(c->dtype != DType::kBFloat16 && !c->coo, "SDDMM in bfloat16, or on COO");
  Require(std::has_single_bit<uint64_t>(c->side) && c->side <= 128, "SDDMM with an illegal block");
  const Scalars scalars = Validate(*c, *a, *b, alpha, beta, compute);
  Enqueue(call, handle, buffer, [scalars, a = *a, b = *b, c = *c] {
    c.ForEach([&](int64_t row, int64_t col, int64_t index) {
      double sum = 0;
      for (int64_t l = 0; l < a.cols; ++l) sum += a.At(row, l) * b.At(col, l);
      StoreScalar(c.values, c.dtype, index,
                  scalars.alpha * sum + scalars.beta * LoadScalar(c.values, c.dtype, index));
    });
  });
  return CUSPARSE_STATUS_SUCCESS;
}

cusparseStatus_t cusparseSpMM_bufferSize(cusparseHandle_t, cusparseOperation_t, cusparseOperation_t,
                                         const void*, const cusparseSpMatDescr*,
                                         const cusparseDnMatDescr*, const void*,
                                         cusparseDnMatDescr*, cudaDataType, cusparseSpMMAlg_t,
                                         size_t* bytes) {
  return BufferSize(__func__, bytes);
}

cusparseStatus_t cusparseSpMM_preprocess(cusparseHandle_t handle, cusparseOperation_t,
                                         cusparseOperation_t, const void*,
                                         const cusparseSpMatDescr*, const cusparseDnMatDescr*,
                                         const void*, cusparseDnMatDescr*, cudaDataType,
                                         cusparseSpMMAlg_t, void* buffer) {
  Enqueue(Call(__func__), handle, buffer, [] {});
  return CUSPARSE_STATUS_SUCCESS;
}

cusparseStatus_t cusparseSpMM(cusparseHandle_t handle, cusparseOperation_t op_a,
                              cusparseOperation_t op_b, const void* alpha,
                              const cusparseSpMatDescr* a, const cusparseDnMatDescr* b,
                              const void* beta, cusparseDnMatDescr* c, cudaDataType compute,
                              cusparseSpMMAlg_t algorithm, void* buffer) {
  const Call call(__func__);
  if (const auto error = call.LibraryError(CUSPARSE_STATUS_EXECUTION_FAILED)) return error;
  Require(op_a == kAsIs && op_b == kAsIs, "SpMM that is transposed");
  Require(a->coo == (algorithm >= CUSPARSE_SPMM_COO_ALG1) &&
              (a->side > 1) == (algorithm == CUSPARSE_SPMM_BSR_ALG1),
          "SpMM with another format's algorithm");
  // The real one is inaccurate here. The backend's suites fail on any refusal.
  if (IsHalf(a->dtype)) return CUSPARSE_STATUS_NOT_SUPPORTED;
  Require(c->cols <= 1'048'560, "SpMM with so many columns that it gives zeros");
  for (const void* values : {a->values, b->values, c->values}) {
    Require(reinterpret_cast<uintptr_t>(values) % 16 == 0, "SpMM on a pointer not aligned to 16");
  }
  const Scalars scalars = Validate(*a, *c, *b, alpha, beta, compute);
  Enqueue(call, handle, buffer, [scalars, a = *a, b = *b, c = *c] {
    std::vector<double> sums(c.rows * c.cols);
    a.ForEach([&](int64_t row, int64_t col, int64_t index) {
      const double value = LoadScalar(a.values, a.dtype, index);
      for (int64_t l = 0; l < c.cols; ++l) sums[row * c.cols + l] += value * b.At(col, l);
    });
    for (int64_t i = 0; i < c.rows * c.cols; ++i) {
      StoreScalar(c.values, c.dtype, i / c.cols * c.leading + i % c.cols,
                  scalars.alpha * sums[i] + scalars.beta * c.At(i / c.cols, i % c.cols));
    }
  });
  return CUSPARSE_STATUS_SUCCESS;
}

cusparseStatus_t cusparseSpMV_bufferSize(cusparseHandle_t, cusparseOperation_t, const void*,
                                         const cusparseSpMatDescr*, const cusparseDnVecDescr*,
                                         const void*, cusparseDnVecDescr*, cudaDataType,
                                         cusparseSpMVAlg_t, size_t* bytes) {
  return BufferSize(__func__, bytes);
}

cusparseStatus_t cusparseSpMV_preprocess(cusparseHandle_t handle, cusparseOperation_t, const void*,
                                         const cusparseSpMatDescr*, const cusparseDnVecDescr*,
                                         const void*, cusparseDnVecDescr*, cudaDataType,
                                         cusparseSpMVAlg_t, void* buffer) {
  Enqueue(Call(__func__), handle, buffer, [] {});
  return CUSPARSE_STATUS_SUCCESS;
}

cusparseStatus_t cusparseSpMV(cusparseHandle_t handle, cusparseOperation_t op, const void* alpha,
                              const cusparseSpMatDescr* a, const cusparseDnVecDescr* x,
                              const void* beta, cusparseDnVecDescr* y, cudaDataType compute,
                              cusparseSpMVAlg_t algorithm, void* buffer) {
  const bool coo = algorithm >= CUSPARSE_SPMV_COO_ALG1;
  return cusparseSpMM(handle, op, kAsIs, alpha, a, &x->column, beta, &y->column, compute,
                      coo ? CUSPARSE_SPMM_COO_ALG1 : CUSPARSE_SPMM_CSR_ALG1, buffer);
}
