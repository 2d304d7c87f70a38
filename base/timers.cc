#include "base/timers.h"

namespace matlane {

Timers::~Timers() {
  const MutexLock lock(mutex_);
  stopping_ = true;
  sooner_.notify_one();
}

void Timers::Work() {
  MutexLock lock(mutex_);
  while (!stopping_) {
    wake_at_ = schedule_.empty() ? kNever : schedule_.begin()->first;
    if (const Clock::time_point wake_at = wake_at_; wake_at > Clock::now()) {
      sooner_.wait_until(lock, wake_at);
      continue;
    }
    Timer& timer = *schedule_.begin()->second;
    timer.timers_.mutex_.AssumeHeld();
    timer.Unschedule();
    firing_ = &timer;
    // A copy, as the function may destroy the timer.
    const std::function<void()> fire = timer.fire_;
    lock.unlock();
    fire();
    lock.lock();
    firing_ = nullptr;
    fired_.notify_all();
  }
}

void Timer::Unschedule() {
  if (entry_) timers_.schedule_.erase(*entry_);
  entry_.reset();
}

void Timer::Set(Clock::time_point when) {
  const MutexLock lock(timers_.mutex_);
  Unschedule();
  if (when == kNever) return;
  entry_ = timers_.schedule_.emplace(when, this);
  // Most timers are unset long before they are due, and must not cost a wake-up.
  if (when < timers_.wake_at_) {
    timers_.wake_at_ = when;
    timers_.sooner_.notify_one();
  }
}

void Timer::Stop() {
  MutexLock lock(timers_.mutex_);
  if (std::this_thread::get_id() != timers_.thread_.get_id()) {
    while (timers_.firing_ == this) timers_.fired_.wait(lock);
  }
  Unschedule();
}

}  // namespace matlane
