// How work on the host asks for memory, and learns that it is no longer wanted.

#ifndef MATLANE_TENSOR_RESERVE_H_
#define MATLANE_TENSOR_RESERVE_H_

#include <algorithm>
#include <cstdint>
#include <functional>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "matlane/dense_tensor.h"

namespace matlane {

// Asked before each allocation whose size depends on the data, and for 0 bytes again and again
// during long work. An error stops the work.
using Reserve = std::function<absl::Status(int64_t bytes)>;

inline absl::Status NoLimit(int64_t /*bytes*/) { return absl::OkStatus(); }

// An uninitialised array, if `reserve` grants its bytes.
absl::StatusOr<DenseTensor> ReserveArray(DType dtype, Shape shape, const Reserve& reserve);

// Asks a Reserve, which must outlive it, for 0 bytes after every so many elements of work.
class Pacer {
 public:
  // A few milliseconds' worth, if each misses the cache.
  static constexpr int64_t kElementsPerAsk = 1 << 16;
  // What another thread takes at a time.
  static constexpr int64_t kElementsPerPiece = 1 << 15;
  static constexpr int64_t kLargestSharedPart = 1 << 16;

  explicit Pacer(const Reserve& reserve) : reserve_(reserve) {}

  absl::Status Count(int64_t elements) {
    unasked_ += elements;
    if (unasked_ < kElementsPerAsk) return absl::OkStatus();
    unasked_ = 0;
    return reserve_(0);
  }

  // Calls body(i) for each i from 0 to count - 1, unless it is stopped.
  template <typename Body>
  absl::Status For(int64_t count, Body body) {
    for (int64_t i = 0; i < count;) {
      const int64_t end = std::min(count, i + kElementsPerAsk);
      if (absl::Status status = Count(end - i); !status.ok()) return status;
      for (; i < end; ++i) body(i);
    }
    return absl::OkStatus();
  }

  // The next two also use spare threads (base/spare_threads.h). Only this thread asks the Reserve,
  // and no other works meanwhile, so a pause or an error holds for all of them.

  // Calls body(begin, end) for each piece of [0, count), in any order.
  absl::Status ForPieces(int64_t count, absl::FunctionRef<void(int64_t, int64_t)> body);

  // Calls body(part, pacer) for `count` parts of size(part) elements, in any order. One of over
  // kLargestSharedPart runs alone, on this thread and with this Pacer.
  absl::Status ForParts(int64_t count, absl::FunctionRef<int64_t(int64_t)> size,
                        absl::FunctionRef<absl::Status(int64_t, Pacer&)> body);

 private:
  // Asks after each round, which ends when this thread has done `own_per_round` of the pieces.
  absl::Status Share(int64_t pieces, int64_t own_per_round, absl::FunctionRef<void(int64_t)> body);

  const Reserve& reserve_;
  int64_t unasked_ = 0;
};

}  // namespace matlane

#endif  // MATLANE_TENSOR_RESERVE_H_
