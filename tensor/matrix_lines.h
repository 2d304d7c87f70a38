// The form through which the conversions of plain matrices go.

#ifndef MATLANE_TENSOR_MATRIX_LINES_H_
#define MATLANE_TENSOR_MATRIX_LINES_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "base/status.h"
#include "matlane/tensor.h"
#include "tensor/reserve.h"

namespace matlane {

// A matrix by its rows or by its columns, with int32 indices. The arrays of entries may go on past
// the last offset.
struct MatrixLines {
  // Uninitialised.
  static absl::StatusOr<MatrixLines> Allocate(int64_t lines, int64_t entries, DType dtype,
                                              const Reserve& reserve) {
    MatrixLines made;
    ASSIGN_OR_RETURN(made.offsets, ReserveArray(DType::kInt32, {lines + 1}, reserve));
    ASSIGN_OR_RETURN(made.ids, ReserveArray(DType::kInt32, {entries}, reserve));
    ASSIGN_OR_RETURN(made.values, ReserveArray(dtype, {entries}, reserve));
    return made;
  }

  DenseTensor offsets;
  DenseTensor ids;
  DenseTensor values;
};

// Calls visit(Bits) with the unsigned integer that is as large as an element.
template <typename Visit>
auto VisitBits(DType dtype, Visit visit) {
  const int64_t size = SizeOf(dtype);
  return size == 8   ? visit(uint64_t{})
         : size == 4 ? visit(uint32_t{})
         : size == 2 ? visit(uint16_t{})
                     : visit(uint8_t{});
}

}  // namespace matlane

#endif  // MATLANE_TENSOR_MATRIX_LINES_H_
