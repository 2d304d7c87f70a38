// Sorts a plain matrix's entries by row or by column, in linear time and on spare threads.

#ifndef MATLANE_TENSOR_MATRIX_SORT_H_
#define MATLANE_TENSOR_MATRIX_SORT_H_

#include <optional>

#include "absl/status/statusor.h"
#include "tensor/matrix_lines.h"

namespace matlane {

// The canonical lines of a checked matrix whose dimensions and nnz are within int32, and whose
// index arrays have one dtype. Duplicates are summed in the order in which they are stored, however
// many threads there are. Empty if such a sum overflows.
absl::StatusOr<std::optional<MatrixLines>> SortIntoLines(const SparseTensor& matrix,
                                                         bool by_columns, const Reserve& reserve);

}  // namespace matlane

#endif  // MATLANE_TENSOR_MATRIX_SORT_H_
