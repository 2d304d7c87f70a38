#include "server/queue/turnstile.h"

namespace matlane::server {

bool Turnstile::Enter(Job& job) {
  const std::lock_guard lock(mutex_);
  if (free_turns_ == 0) {
    waiting_.push_back(&job);
    return false;
  }
  --free_turns_;
  return true;
}

Job* Turnstile::Leave() {
  const std::lock_guard lock(mutex_);
  if (waiting_.empty()) {
    ++free_turns_;
    return nullptr;
  }
  Job* next = waiting_.front();
  waiting_.pop_front();
  return next;
}

bool Turnstile::GiveUp(Job& job) {
  const std::lock_guard lock(mutex_);
  return std::erase(waiting_, &job) > 0;
}

}  // namespace matlane::server
