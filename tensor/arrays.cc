#include "tensor/arrays.h"

#include <algorithm>

#include "base/status.h"
#include "tensor/storage.h"

namespace matlane {

absl::InlinedVector<const DenseTensor*, 3> ArraysOf(const Tensor& tensor) {
  if (const SparseTensor* sparse = tensor.sparse()) {
    if (sparse->layout == Layout::kCoo) return {&sparse->indices, &sparse->values};
    return {&sparse->compressed_indices, &sparse->plain_indices, &sparse->values};
  }
  if (const CompressedWeights* weights = tensor.compressed_weights()) {
    return {&weights->tiles, &weights->compress_index};
  }
  if (!tensor.local()) return {};
  return {&tensor.stored_values()};
}

absl::StatusOr<Tensor> WithArrays(
    Tensor tensor, absl::FunctionRef<absl::StatusOr<DenseTensor>(const DenseTensor&)> replace) {
  for (const DenseTensor* array : ArraysOf(tensor)) {
    // The arrays are parts of `tensor`, which is ours to change.
    ASSIGN_OR_RETURN(*const_cast<DenseTensor*>(array), replace(*array));
  }
  return tensor;
}

absl::StatusOr<Tensor> WithBuffers(
    Tensor tensor, absl::FunctionRef<absl::StatusOr<Buffer>(const DenseTensor&)> replace) {
  return WithArrays(
      std::move(tensor), [&](const DenseTensor& array) -> absl::StatusOr<DenseTensor> {
        ASSIGN_OR_RETURN(Buffer buffer, replace(array));
        return DenseTensor::CreateUnfilled(array.dtype(), array.shape(), std::move(buffer));
      });
}

absl::StatusOr<Tensor> DeepCopy(const Tensor& tensor) {
  return WithBuffers(tensor, [](const DenseTensor& array) { return PrivateCopy(array.buffer()); });
}

ByteCursor::ByteCursor(const Tensor& tensor) {
  for (const DenseTensor* array : ArraysOf(tensor)) {
    if (array->size() > 0) rest_.insert(rest_.begin(), array->buffer());
    remaining_ += array->buffer().size();
  }
}

Buffer ByteCursor::Take(int64_t most) {
  Buffer& array = rest_.back();
  Buffer taken(array.owner(), array.data(), std::min(most, array.size()));
  array = Buffer(array.owner(), array.data() + taken.size(), array.size() - taken.size());
  if (array.size() == 0) rest_.pop_back();
  remaining_ -= taken.size();
  return taken;
}

ByteCursor ByteCursor::Slice(int64_t offset, int64_t most) const {
  ByteCursor source = *this;
  while (offset > 0 && source.remaining_ > 0) offset -= source.Take(offset).size();
  ByteCursor slice;
  while (slice.remaining_ < most && source.remaining_ > 0) {
    slice.rest_.insert(slice.rest_.begin(), source.Take(most - slice.remaining_));
    slice.remaining_ += slice.rest_.front().size();
  }
  return slice;
}

}  // namespace matlane
