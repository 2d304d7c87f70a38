// The positions of a sparse tensor's elements: the form through which all layouts convert.

#ifndef MATLANE_TENSOR_COORDINATES_H_
#define MATLANE_TENSOR_COORDINATES_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "tensor/reserve.h"
#include "tensor/sparse_form.h"

namespace matlane {

// One list per axis, with one number, never negative, per element.
using Coordinates = std::vector<std::vector<int64_t>>;

// The positions along the sparse axes of a checked tensor's elements, in the order of its values. A
// block counts as its elements, and a dense slice as one.
Coordinates CoordinatesOf(const SparseTensor& tensor, const SparseForm& form);
// The caller reserves the memory: `reserve` can only pause or stop the work.
absl::StatusOr<Coordinates> CoordinatesOf(const SparseTensor& tensor, const SparseForm& form,
                                          const Reserve& reserve);

// Sorts `count` elements stably, in linear time, and gives the place that each one came from. The
// caller reserves the memory: `reserve` can only stop the sort, which spoils `coordinates`.
absl::StatusOr<std::vector<int64_t>> SortCoordinates(Coordinates& coordinates, int64_t count,
                                                     const Reserve& reserve);

// Whether an element agrees with the one before it on the first `axes` axes.
inline bool RepeatsPrevious(const Coordinates& coordinates, size_t axes, size_t element) {
  if (element == 0) return false;
  while (axes > 0 && coordinates[axes - 1][element] == coordinates[axes - 1][element - 1]) --axes;
  return axes == 0;
}

// An element's row-major index among the first coordinates.size() dimensions of `shape`.
inline int64_t FlatIndex(const Coordinates& coordinates, const Shape& shape, int64_t element) {
  int64_t flat = 0;
  for (size_t axis = 0; axis < coordinates.size(); ++axis) {
    flat = flat * shape[axis] + coordinates[axis][element];
  }
  return flat;
}

// A bound on the memory it takes to list, sort and rearrange `elements` elements, values aside.
int64_t SortingBytes(int64_t elements, int sparse_rank);

}  // namespace matlane

#endif  // MATLANE_TENSOR_COORDINATES_H_
