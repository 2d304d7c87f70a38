// Any local tensor as a list of dense arrays, for code that moves bytes and needs no layout.

#ifndef MATLANE_TENSOR_ARRAYS_H_
#define MATLANE_TENSOR_ARRAYS_H_

#include <cstdint>

#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "matlane/tensor.h"

namespace matlane {

// In the order of their fields on the wire. A sparse tensor's values come last.
absl::InlinedVector<const DenseTensor*, 3> ArraysOf(const Tensor& tensor);

// The same kind of tensor, with what `replace` gives for each array, in the order above.
absl::StatusOr<Tensor> WithArrays(
    Tensor tensor, absl::FunctionRef<absl::StatusOr<DenseTensor>(const DenseTensor&)> replace);

// Likewise, the same tensor over other memory.
absl::StatusOr<Tensor> WithBuffers(
    Tensor tensor, absl::FunctionRef<absl::StatusOr<Buffer>(const DenseTensor&)> replace);

// A tensor that shares no memory with the original.
absl::StatusOr<Tensor> DeepCopy(const Tensor& tensor);

// Walks a tensor's bytes, array after array.
class ByteCursor {
 public:
  ByteCursor() = default;
  explicit ByteCursor(const Tensor& tensor);

  int64_t remaining() const { return remaining_; }

  // The next bytes, shared: up to `most`, and all from one array. Some must remain.
  Buffer Take(int64_t most);

  // Walks up to `most` of the remaining bytes, from `offset` on.
  ByteCursor Slice(int64_t offset, int64_t most) const;

 private:
  // In reverse, and none empty.
  absl::InlinedVector<Buffer, 3> rest_;
  int64_t remaining_ = 0;
};

}  // namespace matlane

#endif  // MATLANE_TENSOR_ARRAYS_H_
