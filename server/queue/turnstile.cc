#include "server/queue/turnstile.h"

namespace matlane::server {

bool Turnstile::Enter(Job& job, int64_t turns) {
  const MutexLock lock(mutex_);
  if (in_turn_ >= turns) {
    waiting_.push_back(&job);
    return false;
  }
  ++in_turn_;
  return true;
}

Job* Turnstile::Leave() {
  const MutexLock lock(mutex_);
  if (waiting_.empty()) {
    --in_turn_;
    return nullptr;
  }
  Job* next = waiting_.front();
  waiting_.pop_front();
  return next;
}

bool Turnstile::GiveUp(Job& job) {
  const MutexLock lock(mutex_);
  return std::erase(waiting_, &job) > 0;
}

}  // namespace matlane::server
