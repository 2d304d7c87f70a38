#include "tests/support/tensors.h"

#include <algorithm>

#include "tensor/scalar.h"
#include "tensor/sizes.h"

namespace matlane {
namespace {

bool SameArray(const DenseTensor& a, const DenseTensor& b) {
  const std::byte* data = a.buffer().data();
  return a.dtype() == b.dtype() && a.shape() == b.shape() &&
         std::equal(data, data + a.buffer().size(), b.buffer().data());
}

}  // namespace

DenseTensor Dense(const Shape& shape, const Numbers& elements, DType dtype) {
  return DenseTensor::FromVector(shape, elements).value().CastTo(dtype).value();
}

DenseTensor Vector(const Numbers& elements, DType dtype) {
  return Dense({std::ssize(elements)}, elements, dtype);
}

DenseTensor Indices(const Numbers& elements) { return Vector(elements, DType::kInt64); }

DenseTensor Filled(const Shape& shape, double value, DType dtype) {
  return Dense(shape, Numbers(SatProduct(shape), value), dtype);
}

DenseTensor Random(const Shape& shape, DType dtype, std::mt19937& random) {
  Numbers elements(SatProduct(shape));
  for (double& element : elements) {
    element = static_cast<double>(random() % 17) - (dtype == DType::kUInt8 ? 0 : 8);
    if (IsFloat(dtype)) element /= 8;
  }
  return Dense(shape, elements, dtype);
}

SparseTensor Csr(Shape shape, const Numbers& offsets, const Numbers& columns, const Numbers& values,
                 DType dtype) {
  return {.layout = Layout::kCsr,
          .shape = std::move(shape),
          .compressed_indices = Indices(offsets),
          .plain_indices = Indices(columns),
          .values = Vector(values, dtype)};
}

SparseTensor Coo(Shape shape, const Numbers& indices, const Numbers& values) {
  const int64_t rank = std::ssize(shape);
  return {.layout = Layout::kCoo,
          .shape = std::move(shape),
          .indices = Dense({rank, std::ssize(values)}, indices, DType::kInt64),
          .values = Vector(values)};
}

Numbers ValuesOf(const Tensor& tensor) {
  const DenseTensor wide = tensor.stored_values().CastTo(DType::kFloat64).value();
  return {wide.elements<double>().begin(), wide.elements<double>().end()};
}

Numbers ElementsOf(const Tensor& tensor) { return ValuesOf(tensor.ToDense().value()); }

bool Identical(const Tensor& a, const Tensor& b) {
  if (a.layout() != b.layout() || a.shape() != b.shape() ||
      !SameArray(a.stored_values(), b.stored_values())) {
    return false;
  }
  if (const CompressedWeights* weights = a.compressed_weights()) {
    return b.compressed_weights() != nullptr &&
           SameArray(weights->compress_index, b.compressed_weights()->compress_index);
  }
  const SparseTensor* p = a.sparse();
  const SparseTensor* q = b.sparse();
  return p == nullptr ||
         (SameArray(p->indices, q->indices) && SameArray(p->plain_indices, q->plain_indices) &&
          SameArray(p->compressed_indices, q->compressed_indices));
}

}  // namespace matlane
