// Conversions of one matrix of single elements, which is most sparse tensors. They go straight from
// array to array, where sparse_convert.h lists and sorts the coordinates of any tensor.

#ifndef MATLANE_TENSOR_MATRIX_CONVERT_H_
#define MATLANE_TENSOR_MATRIX_CONVERT_H_

#include <optional>

#include "absl/status/statusor.h"
#include "tensor/reserve.h"
#include "tensor/sparse_form.h"

namespace matlane {

// Whether it has two dimensions, both sparse and within int32, and no blocks.
bool IsPlainMatrix(const SparseForm& form);

// As Reform, for plain matrices. It declines if there are far more lines than entries, or if a sum
// of duplicates overflows.
absl::StatusOr<std::optional<SparseTensor>> ReformMatrix(const SparseTensor& tensor,
                                                         const SparseForm& from,
                                                         const SparseForm& to,
                                                         const Reserve& reserve);

// As DenseToSparse, for a plain matrix of fewer than 2^31 elements, in CSR or COO.
absl::StatusOr<SparseTensor> CompressRows(const DenseTensor& dense, const SparseForm& form,
                                          const Reserve& reserve);

}  // namespace matlane

#endif  // MATLANE_TENSOR_MATRIX_CONVERT_H_
