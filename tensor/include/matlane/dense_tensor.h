#ifndef MATLANE_DENSE_TENSOR_H_
#define MATLANE_DENSE_TENSOR_H_

#include <cassert>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "matlane/buffer.h"
#include "matlane/dtype.h"

namespace matlane {

using Shape = std::vector<int64_t>;

// A contiguous row-major array. Its buffer always has exactly the size that its shape needs.
// Copies share the elements.
class DenseTensor {
 public:
  // An empty float32 vector.
  DenseTensor() = default;

  // INVALID_ARGUMENT if the shape is negative or overflows, or `data` does not fit it.
  static absl::StatusOr<DenseTensor> Create(DType dtype, Shape shape, Buffer data);

  // The same for memory that is yet to be filled, so bools are not checked.
  static absl::StatusOr<DenseTensor> CreateUnfilled(DType dtype, Shape shape, Buffer data);

  // Leaves the elements uninitialised.
  static absl::StatusOr<DenseTensor> Allocate(DType dtype, Shape shape);
  static absl::StatusOr<DenseTensor> Zeros(DType dtype, Shape shape);

  template <typename T>
  static absl::StatusOr<DenseTensor> FromVector(const Shape& shape, std::vector<T> elements) {
    return Create(kDTypeOf<T>, shape, Buffer::Adopt(std::move(elements)));
  }

  // A tensor of rank 1.
  template <typename T>
  static DenseTensor FromVector(std::vector<T> elements) {
    Shape shape = {static_cast<int64_t>(elements.size())};
    return DenseTensor(kDTypeOf<T>, std::move(shape), Buffer::Adopt(std::move(elements)));
  }

  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  int rank() const { return static_cast<int>(shape_.size()); }
  // A negative axis counts from the end.
  int64_t dim(int axis) const { return shape_[axis < 0 ? axis + rank() : axis]; }
  // The number of elements.
  int64_t size() const { return buffer_.size() / SizeOf(dtype_); }
  const Buffer& buffer() const { return buffer_; }

  // T must be the type that holds dtype().
  template <typename T>
  std::span<const T> elements() const {
    assert(kDTypeOf<T> == dtype_);
    return buffer_.as<const T>();
  }
  template <typename T>
  std::span<T> mutable_elements() {
    assert(kDTypeOf<T> == dtype_);
    return buffer_.as<T>();
  }

  // The same elements, shared, under a shape of the same size.
  absl::StatusOr<DenseTensor> Reshaped(Shape shape) const;

  // To an integer type, rounds to nearest and saturates. Shares the elements if nothing changes.
  absl::StatusOr<DenseTensor> CastTo(DType dtype) const;

 private:
  DenseTensor(DType dtype, Shape shape, Buffer buffer)
      : dtype_(dtype), shape_(std::move(shape)), buffer_(std::move(buffer)) {}

  DType dtype_ = DType::kFloat32;
  Shape shape_ = {0};
  Buffer buffer_;
};

}  // namespace matlane

#endif  // MATLANE_DENSE_TENSOR_H_
