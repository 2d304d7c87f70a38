// cuSPARSE's descriptions of operands. Making one needs no device.

#ifndef MATLANE_KERNELS_CUDA_RUNTIME_SPARSE_DESCRIPTORS_H_
#define MATLANE_KERNELS_CUDA_RUNTIME_SPARSE_DESCRIPTORS_H_

#include <cusparse.h>

#include <cstdint>

#include "absl/status/statusor.h"
#include "kernels/cuda/runtime/owned.h"
#include "matlane/dtype.h"

namespace matlane::kernels::cuda {

// CSR, or BSR with row-major blocks. Rows, columns and entries count blocks.
struct SparseOperand {
  int64_t rows, cols, entries;
  int64_t block_side;
  const int32_t* offsets;
  const int32_t* columns;
  const void* values;
  DType dtype;
};

// Row-major.
struct DenseOperand {
  int64_t rows, cols, row_stride;
  const void* data;
  DType dtype;
};

using SparseDescriptor = Owned<cusparseSpMatDescr_t, cusparseDestroySpMat>;
using DenseDescriptor = Owned<cusparseDnMatDescr_t, cusparseDestroyDnMat>;

absl::StatusOr<SparseDescriptor> Describe(const SparseOperand& operand);
absl::StatusOr<DenseDescriptor> Describe(const DenseOperand& operand);

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_RUNTIME_SPARSE_DESCRIPTORS_H_
