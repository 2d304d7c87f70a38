#include "server/queue/memory_budget.h"

#include "tensor/sizes.h"
#include "tensor/status.h"

namespace matlane::server {

absl::Status MemoryBudget::Reservation::Resize(int64_t bytes) {
  const int64_t limit = budget_.limit_;
  if (bytes > limit) {
    return Exhausted("the call needs ", FormatBytes(bytes),
                     " of memory, but the server's limit is ", FormatBytes(limit),
                     " (--memory-limit)");
  }
  int64_t in_use = budget_.in_use_;
  do {
    if (const int64_t others = in_use - bytes_; bytes > limit - others) {
      return Exhausted("the call needs ", FormatBytes(bytes), " of memory, but other calls hold ",
                       FormatBytes(others), " of the server's ", FormatBytes(limit),
                       "; try again later");
    }
  } while (!budget_.in_use_.compare_exchange_weak(in_use, in_use - bytes_ + bytes));
  bytes_ = bytes;
  return absl::OkStatus();
}

void MemoryBudget::Reservation::ShrinkTo(int64_t bytes) {
  if (bytes >= bytes_) return;
  budget_.in_use_ -= bytes_ - bytes;
  bytes_ = bytes;
}

}  // namespace matlane::server
