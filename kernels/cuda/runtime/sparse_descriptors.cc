#include "kernels/cuda/runtime/sparse_descriptors.h"

#include "kernels/cuda/runtime/context.h"
#include "kernels/cuda/runtime/errors.h"

namespace matlane::kernels::cuda {

absl::StatusOr<SparseDescriptor> Describe(const SparseOperand& operand) {
  SparseDescriptor descriptor;
  auto* offsets = const_cast<int32_t*>(operand.offsets);
  auto* columns = const_cast<int32_t*>(operand.columns);
  void* values = const_cast<void*>(operand.values);
  if (operand.block_side == 1) {
    RETURN_IF_CUDA_ERROR(cusparseCreateCsr, descriptor.out(), operand.rows, operand.cols,
                         operand.entries, offsets, columns, values, CUSPARSE_INDEX_32I,
                         CUSPARSE_INDEX_32I, CUSPARSE_INDEX_BASE_ZERO, LibraryType(operand.dtype));
  } else {
    RETURN_IF_CUDA_ERROR(cusparseCreateBsr, descriptor.out(), operand.rows, operand.cols,
                         operand.entries, operand.block_side, operand.block_side, offsets, columns,
                         values, CUSPARSE_INDEX_32I, CUSPARSE_INDEX_32I, CUSPARSE_INDEX_BASE_ZERO,
                         LibraryType(operand.dtype), CUSPARSE_ORDER_ROW);
  }
  return descriptor;
}

absl::StatusOr<DenseDescriptor> Describe(const DenseOperand& operand) {
  DenseDescriptor descriptor;
  RETURN_IF_CUDA_ERROR(cusparseCreateDnMat, descriptor.out(), operand.rows, operand.cols,
                       operand.row_stride, const_cast<void*>(operand.data),
                       LibraryType(operand.dtype), CUSPARSE_ORDER_ROW);
  return descriptor;
}

}  // namespace matlane::kernels::cuda
