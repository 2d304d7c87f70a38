#include "server/queue/memory_budget.h"

#include <algorithm>

#include "base/status.h"
#include "tensor/sizes.h"

namespace matlane::server {

MemoryBudget* MemoryBudget::TryToTake(int64_t more, int64_t needed, const MemoryBudget* end) {
  int64_t in_use = in_use_;
  do {
    if (needed > limit_ - in_use) return this;
  } while (!in_use_.compare_exchange_weak(in_use, in_use + more));
  MemoryBudget* full = parent_ != end ? parent_->TryToTake(more, needed, end) : nullptr;
  if (full != nullptr) in_use_ -= more;
  return full;
}

void MemoryBudget::AddCache(const std::weak_ptr<Cache>& cache, bool first) {
  for (MemoryBudget* budget = this; budget != nullptr; budget = budget->parent_) {
    const MutexLock lock(budget->mutex_);
    std::vector<std::weak_ptr<Cache>>& caches = budget->caches_;
    std::erase_if(caches, std::mem_fn(&std::weak_ptr<Cache>::expired));
    caches.insert(first ? caches.begin() : caches.end(), cache);
  }
}

bool MemoryBudget::Reclaim() {
  MutexLock lock(mutex_);
  const std::vector<std::weak_ptr<Cache>> caches = caches_;
  lock.unlock();
  for (const std::weak_ptr<Cache>& each : caches) {
    const std::shared_ptr<Cache> cache = each.lock();
    if (cache != nullptr && cache->EvictOne()) return true;
  }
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
  for (const MemoryBudget* budget = &budget_; budget != end_; budget = budget->parent_) {
    if (wanted > budget->limit_) return Refusal(*budget, wanted);
  }
  while (MemoryBudget* full = budget_.TryToTake(bytes - bytes_, wanted - bytes_, end_)) {
    if (!full->Reclaim()) return Refusal(*full, wanted);
  }
  SetBytes(bytes);
  return absl::OkStatus();
}

bool MemoryBudget::Reservation::GrowIfFree(int64_t bytes, int64_t headroom) {
  if (budget_.TryToTake(bytes - bytes_, bytes - bytes_ + headroom, end_) != nullptr) return false;
  SetBytes(bytes);
  return true;
}

void MemoryBudget::Reservation::SetBytes(int64_t bytes) {
  for (MemoryBudget* budget = &budget_; term_ != Term::kCall && budget != end_;
       budget = budget->parent_) {
    (term_ == Term::kLasting ? budget->lasting_ : budget->evictable_) += bytes - bytes_;
  }
  bytes_ = bytes;
}

absl::Status MemoryBudget::Reservation::Refusal(const MemoryBudget& full, int64_t bytes) const {
  const int64_t needed = SatAdd(bytes, held_elsewhere_);
  const std::string needs =
      absl::StrCat("the call needs ", FormatBytes(needed), " of memory, but ");
  // Of the limits that it exceeds by itself, the outermost is the one to name.
  absl::Status lasting_refusal;
  for (const MemoryBudget* level = &budget_; level != end_; level = level->parent_) {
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
  const int64_t freed = bytes_ - bytes;
  if (freed <= 0) return;
  SetBytes(bytes);
  for (MemoryBudget* budget = &budget_; budget != end_; budget = budget->parent_)
    budget->in_use_ -= freed;
}

}  // namespace matlane::server
