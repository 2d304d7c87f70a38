#include "matlane/reply.h"

#include <utility>

#include "client/cpp/reply_state.h"

namespace matlane {

void PendingReply::State::Complete(absl::StatusOr<Reply> outcome) {
  std::unique_lock lock(mutex_);
  outcome_ = std::move(outcome);
  const auto callbacks = std::exchange(callbacks_, {});
  lock.unlock();
  completed_.notify_all();
  for (const auto& callback : callbacks) callback(*outcome_);
}

bool PendingReply::ready() const {
  const std::lock_guard lock(state_->mutex_);
  return state_->outcome_.has_value();
}

absl::StatusOr<Reply> PendingReply::Wait() const {
  std::unique_lock lock(state_->mutex_);
  state_->completed_.wait(lock, [this] { return state_->outcome_.has_value(); });
  return *state_->outcome_;
}

void PendingReply::Then(std::function<void(const absl::StatusOr<Reply>&)> callback) const {
  std::unique_lock lock(state_->mutex_);
  if (!state_->outcome_) return state_->callbacks_.push_back(std::move(callback));
  lock.unlock();
  callback(*state_->outcome_);
}

void PendingReply::Cancel() const { state_->cancel(); }

}  // namespace matlane
