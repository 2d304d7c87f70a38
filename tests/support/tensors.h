// Making and reading tensors in tests.

#ifndef MATLANE_TESTS_SUPPORT_TENSORS_H_
#define MATLANE_TESTS_SUPPORT_TENSORS_H_

#include <cstdint>
#include <random>
#include <vector>

#include "matlane/tensor.h"

namespace matlane {

using Numbers = std::vector<double>;

DenseTensor Dense(const Shape& shape, const Numbers& elements, DType dtype = DType::kFloat32);
DenseTensor Vector(const Numbers& elements, DType dtype = DType::kFloat32);
DenseTensor Indices(const Numbers& elements);
DenseTensor Filled(const Shape& shape, double value, DType dtype = DType::kFloat32);

// Floats are multiples of 1/8 in [-1, 1], which every float type holds exactly, as float32 does
// their short sums of products. Integers are from -8 to 8, or 0 to 16 if unsigned.
DenseTensor Random(const Shape& shape, DType dtype, std::mt19937& random);

SparseTensor Csr(Shape shape, const Numbers& offsets, const Numbers& columns, const Numbers& values,
                 DType dtype = DType::kFloat32);
// `indices` lists all of the first axis, then all of the second, and so on.
SparseTensor Coo(Shape shape, const Numbers& indices, const Numbers& values);

// The stored values, without their positions.
Numbers ValuesOf(const Tensor& tensor);
// Every element, in row-major order.
Numbers ElementsOf(const Tensor& tensor);

// Whether the two have the same layout, shape and arrays, bit for bit.
bool Identical(const Tensor& a, const Tensor& b);

}  // namespace matlane

#endif  // MATLANE_TESTS_SUPPORT_TENSORS_H_
