// Lists whose length is known only once a file has been read.

#ifndef MATLANE_TENSOR_IO_ENTRIES_H_
#define MATLANE_TENSOR_IO_ENTRIES_H_

#include <algorithm>
#include <cstdint>
#include <deque>
#include <limits>

#include "absl/status/statusor.h"
#include "base/status.h"
#include "matlane/tensor.h"
#include "tensor/reserve.h"
#include "tensor/sizes.h"

namespace matlane::io {

// Asks a Reserve, which must outlive it, for many small allocations at a time.
class Allowance {
 public:
  explicit Allowance(const Reserve& reserve) : reserve_(reserve) {}

  absl::Status Spend(int64_t bytes) {
    constexpr int64_t kAhead = 64 << 10;
    if (bytes > left_) {
      RETURN_IF_ERROR(reserve_(bytes + kAhead));
      left_ += bytes + kAhead;
    }
    left_ -= bytes;
    return absl::OkStatus();
  }

  // A deque grows without copying itself. Its blocks cost a tenth more than what they hold.
  template <typename T>
  absl::Status Append(std::deque<T>& list, const T& item) {
    RETURN_IF_ERROR(Spend(CeilDiv(sizeof(T) * 11, 10)));
    list.push_back(item);
    return absl::OkStatus();
  }

 private:
  const Reserve& reserve_;
  int64_t left_ = 0;
};

template <typename T>
struct Entry {
  int64_t row;
  int64_t col;
  T value;
};

template <typename T>
using Entries = std::deque<Entry<T>>;

// The COO matrix of entries that lie within `shape`. Its indices are int32 if that spans the shape.
template <typename T>
absl::StatusOr<SparseTensor> CooMatrix(const Shape& shape, const Entries<T>& entries,
                                       const Reserve& reserve) {
  const int64_t count = std::ssize(entries);
  SparseTensor matrix = {.layout = Layout::kCoo, .shape = shape};
  const auto fill = [&]<typename Index>(Index /*zero*/) {
    RETURN_IF_ERROR(reserve(count * (2 * sizeof(Index) + sizeof(T))));
    ASSIGN_OR_RETURN(matrix.indices, DenseTensor::Allocate(kDTypeOf<Index>, {2, count}));
    ASSIGN_OR_RETURN(matrix.values, DenseTensor::Allocate(kDTypeOf<T>, {count}));
    const auto indices = matrix.indices.mutable_elements<Index>();
    const auto values = matrix.values.mutable_elements<T>();
    auto entry = entries.begin();
    return Pacer(reserve).For(count, [&](int64_t i) {
      indices[i] = static_cast<Index>(entry->row);
      indices[count + i] = static_cast<Index>(entry->col);
      values[i] = entry++->value;
    });
  };
  const bool narrow = std::max(shape[0], shape[1]) <= std::numeric_limits<int32_t>::max();
  RETURN_IF_ERROR(narrow ? fill(int32_t{}) : fill(int64_t{}));
  return matrix;
}

}  // namespace matlane::io

#endif  // MATLANE_TENSOR_IO_ENTRIES_H_
