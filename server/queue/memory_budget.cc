#include "server/queue/memory_budget.h"

#include <algorithm>

#include "base/status.h"
#include "tensor/sizes.h"

namespace matlane::server {

MemoryBudget* MemoryBudget::TryToTake(int64_t more, int64_t needed) {
  int64_t in_use = in_use_;
  do {
    if (needed > limit_ - in_use) return this;
  } while (!in_use_.compare_exchange_weak(in_use, in_use + more));
  MemoryBudget* full = parent_ != nullptr ? parent_->TryToTake(more, needed) : nullptr;
  if (full != nullptr) in_use_ -= more;
  return full;
}

bool MemoryBudget::Reclaim() {
  for (const MemoryBudget* budget = this; budget != nullptr; budget = budget->parent_) {
    if (budget->reclaimer_ && budget->reclaimer_(*this)) return true;
  }
  return false;
}

absl::Status MemoryBudget::Reservation::Resize(int64_t bytes, int64_t headroom) {
  if (bytes <= bytes_) {
    ShrinkTo(bytes);
    return absl::OkStatus();
  }
  const int64_t wanted = SatAdd(bytes, headroom);
  for (const MemoryBudget* budget = &budget_; budget != nullptr; budget = budget->parent_) {
    if (wanted > budget->limit_) return Refusal(*budget, wanted);
  }
  while (MemoryBudget* full = budget_.TryToTake(bytes - bytes_, wanted - bytes_)) {
    if (!full->Reclaim()) return Refusal(*full, wanted);
  }
  if (term_ == Term::kLasting) {
    for (MemoryBudget* budget = &budget_; budget != nullptr; budget = budget->parent_) {
      budget->lasting_ += bytes - bytes_;
    }
  }
  bytes_ = bytes;
  return absl::OkStatus();
}

absl::Status MemoryBudget::Reservation::Refusal(const MemoryBudget& full, int64_t bytes) const {
  const int64_t needed = SatAdd(bytes, held_elsewhere_);
  const std::string needs =
      absl::StrCat("the call needs ", FormatBytes(needed), " of memory, but ");
  // Of the limits that it exceeds by itself, the outermost is the one to name.
  absl::Status lasting_refusal;
  for (const MemoryBudget* level = &budget_; level != nullptr; level = level->parent_) {
    const int64_t limit = level->limit_;
    const int64_t lasting = level->lasting_ - (term_ == Term::kLasting ? bytes_ : 0);
    if (needed > limit) {
      lasting_refusal = Exhausted(needs, level->whose_, " limit is ", FormatBytes(limit), " (",
                                  level->setting_, ")");
    } else if (needed > limit - lasting && lasting_refusal.ok()) {
      lasting_refusal =
          Exhausted(needs, "resident tensors hold ", FormatBytes(lasting), " of ", level->whose_,
                    " ", FormatBytes(limit), " (", level->setting_, ")");
    }
  }
  RETURN_IF_ERROR(lasting_refusal);
  const int64_t others = std::max<int64_t>(full.in_use_ - bytes_ - held_elsewhere_, 0);
  return Temporary(Exhausted(needs, "other calls hold ", FormatBytes(others), " of ", full.whose_,
                             " ", FormatBytes(full.limit_)));
}

void MemoryBudget::Reservation::ShrinkTo(int64_t bytes) {
  if (bytes >= bytes_) return;
  for (MemoryBudget* budget = &budget_; budget != nullptr; budget = budget->parent_) {
    if (term_ == Term::kLasting) budget->lasting_ -= bytes_ - bytes;
    budget->in_use_ -= bytes_ - bytes;
  }
  bytes_ = bytes;
}

}  // namespace matlane::server
