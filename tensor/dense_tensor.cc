#include "matlane/dense_tensor.h"

#include <algorithm>

#include "base/status.h"
#include "tensor/scalar.h"
#include "tensor/sizes.h"

namespace matlane {
namespace {

// The non-zero dimensions must not overflow either, so that strides are safe to compute.
absl::StatusOr<int64_t> BytesFor(DType dtype, const Shape& shape) {
  int64_t extent = SizeOf(dtype);
  for (int64_t dim : shape) {
    if (dim < 0) return Invalid("shape ", FormatShape(shape), " has a negative dimension");
    extent = SatMul(extent, std::max<int64_t>(dim, 1));
  }
  if (extent == kTooLarge) return Invalid("the size of shape ", FormatShape(shape), " overflows");
  return SatProduct(shape) * SizeOf(dtype);
}

}  // namespace

absl::StatusOr<DenseTensor> DenseTensor::CreateUnfilled(DType dtype, Shape shape, Buffer data) {
  ASSIGN_OR_RETURN(const int64_t bytes, BytesFor(dtype, shape));
  if (data.size() != bytes) {
    return Invalid(DTypeName(dtype), " ", FormatShape(shape), " needs ", bytes,
                   " bytes, but the data has ", data.size());
  }
  if (reinterpret_cast<uintptr_t>(data.data()) % SizeOf(dtype) != 0) {
    return Invalid("the data is not aligned for ", DTypeName(dtype));
  }
  return DenseTensor(dtype, std::move(shape), std::move(data));
}

absl::StatusOr<DenseTensor> DenseTensor::Create(DType dtype, Shape shape, Buffer data) {
  absl::StatusOr<DenseTensor> tensor = CreateUnfilled(dtype, std::move(shape), std::move(data));
  if (tensor.ok() && dtype == DType::kBool) {
    const auto flags = tensor->buffer().as<const uint8_t>();
    const auto bad = std::find_if(flags.begin(), flags.end(), [](uint8_t v) { return v > 1; });
    if (bad != flags.end()) {
      return Invalid("element ", bad - flags.begin(), " is ", int{*bad}, ", but a bool is 0 or 1");
    }
  }
  return tensor;
}

absl::StatusOr<DenseTensor> DenseTensor::Allocate(DType dtype, Shape shape) {
  ASSIGN_OR_RETURN(const int64_t bytes, BytesFor(dtype, shape));
  ASSIGN_OR_RETURN(Buffer buffer, Buffer::Allocate(bytes));
  return DenseTensor(dtype, std::move(shape), std::move(buffer));
}

absl::StatusOr<DenseTensor> DenseTensor::Zeros(DType dtype, Shape shape) {
  ASSIGN_OR_RETURN(DenseTensor zeros, Allocate(dtype, std::move(shape)));
  std::fill_n(zeros.buffer_.data(), zeros.buffer_.size(), std::byte{0});
  return zeros;
}

absl::StatusOr<DenseTensor> DenseTensor::Reshaped(Shape shape) const {
  ASSIGN_OR_RETURN(const int64_t bytes, BytesFor(dtype_, shape));
  if (bytes != buffer_.size()) {
    return Invalid("cannot reshape ", FormatShape(shape_), " to ", FormatShape(shape));
  }
  return DenseTensor(dtype_, std::move(shape), buffer_);
}

absl::StatusOr<DenseTensor> DenseTensor::CastTo(DType dtype) const {
  if (dtype == dtype_) return *this;
  ASSIGN_OR_RETURN(DenseTensor cast, Allocate(dtype, shape_));
  VisitDType(dtype_, [&](auto from) {
    VisitDType(dtype, [&](auto to) {
      using From = decltype(from);
      using To = decltype(to);
      const auto source = elements<From>();
      std::transform(source.begin(), source.end(), cast.mutable_elements<To>().begin(),
                     [](From value) { return CastScalar<To>(value); });
    });
  });
  return cast;
}

}  // namespace matlane
