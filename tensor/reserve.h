// How work on the host asks for memory, and learns that it is no longer wanted.

#ifndef MATLANE_TENSOR_RESERVE_H_
#define MATLANE_TENSOR_RESERVE_H_

#include <algorithm>
#include <cstdint>
#include <functional>

#include "absl/status/status.h"

namespace matlane {

// Asked before each allocation whose size depends on the data, and for 0 bytes again and again
// during long work. An error stops the work.
using Reserve = std::function<absl::Status(int64_t bytes)>;

inline absl::Status NoLimit(int64_t /*bytes*/) { return absl::OkStatus(); }

// Asks a Reserve, which must outlive it, for 0 bytes after every so many elements of work.
class Pacer {
 public:
  // A few milliseconds' worth, if each misses the cache.
  static constexpr int64_t kElementsPerAsk = 1 << 16;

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

 private:
  const Reserve& reserve_;
  int64_t unasked_ = 0;
};

}  // namespace matlane

#endif  // MATLANE_TENSOR_RESERVE_H_
