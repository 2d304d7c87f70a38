#include "matlane/reply.h"

#include <algorithm>
#include <utility>

#include "client/cpp/reply_state.h"

namespace matlane {

const Tensor* Reply::output(const std::string& name) const {
  const auto found = std::ranges::find(output_names, name);
  return found != output_names.end() ? &results.at(found - output_names.begin()) : nullptr;
}

void PendingReply::State::Complete(absl::StatusOr<Reply> outcome) {
  MutexLock lock(mutex_);
  const absl::StatusOr<Reply>& known = outcome_.emplace(std::move(outcome));
  const auto callbacks = std::exchange(callbacks_, {});
  lock.unlock();
  completed_.notify_all();
  for (const auto& callback : callbacks) callback(known);
}

bool PendingReply::ready() const {
  const MutexLock lock(state_->mutex_);
  return state_->outcome_.has_value();
}

absl::StatusOr<Reply> PendingReply::Wait() const {
  MutexLock lock(state_->mutex_);
  while (!state_->outcome_) state_->completed_.wait(lock);
  return *state_->outcome_;
}

void PendingReply::Then(std::function<void(const absl::StatusOr<Reply>&)> callback) const {
  MutexLock lock(state_->mutex_);
  if (!state_->outcome_) return state_->callbacks_.push_back(std::move(callback));
  const absl::StatusOr<Reply>& known = *state_->outcome_;
  lock.unlock();
  callback(known);
}

void PendingReply::Cancel() const { state_->cancel(); }

}  // namespace matlane
