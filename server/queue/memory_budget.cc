#include "server/queue/memory_budget.h"

#include "absl/strings/match.h"
#include "tensor/sizes.h"
#include "tensor/status.h"

namespace matlane::server {

absl::Status MemoryBudget::Grow(int64_t from, int64_t to) {
  const int64_t limit = limit_;
  int64_t in_use = in_use_;
  do {
    if (const int64_t others = in_use - from; to > limit - others) {
      return Exhausted("the call needs ", FormatBytes(to), " of memory, but other calls hold ",
                       FormatBytes(others), " of ", whose_, " ", FormatBytes(limit), kTryAgain);
    }
  } while (!in_use_.compare_exchange_weak(in_use, in_use - from + to));
  absl::Status status = parent_ != nullptr ? parent_->Grow(from, to) : absl::OkStatus();
  if (!status.ok()) in_use_ -= to - from;
  return status;
}

absl::Status MemoryBudget::Reservation::Resize(int64_t bytes) {
  if (bytes <= bytes_) {
    ShrinkTo(bytes);
    return absl::OkStatus();
  }
  // The outermost limit that it can never fit is the one to name.
  const MemoryBudget* exceeded = nullptr;
  for (const MemoryBudget* budget = &budget_; budget != nullptr; budget = budget->parent_) {
    if (bytes > budget->limit_) exceeded = budget;
  }
  if (exceeded != nullptr) {
    return Exhausted("the call needs ", FormatBytes(bytes), " of memory, but ", exceeded->whose_,
                     " limit is ", FormatBytes(exceeded->limit_), " (", exceeded->setting_, ")");
  }
  RETURN_IF_ERROR(budget_.Grow(bytes_, bytes));
  bytes_ = bytes;
  return absl::OkStatus();
}

void MemoryBudget::Reservation::ShrinkTo(int64_t bytes) {
  if (bytes >= bytes_) return;
  for (MemoryBudget* budget = &budget_; budget != nullptr; budget = budget->parent_) {
    budget->in_use_ -= bytes_ - bytes;
  }
  bytes_ = bytes;
}

bool IsMerelyFull(const absl::Status& status) {
  return absl::IsResourceExhausted(status) && absl::EndsWith(status.message(), kTryAgain);
}

}  // namespace matlane::server
