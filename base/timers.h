#ifndef MATLANE_BASE_TIMERS_H_
#define MATLANE_BASE_TIMERS_H_

#include <condition_variable>
#include <functional>
#include <map>
#include <optional>
#include <thread>

#include "base/clock.h"
#include "base/mutex.h"

namespace matlane {

class Timer;

// The thread on which timers fire. It must outlive them.
class Timers {
 public:
  Timers() : thread_([this] { Work(); }) {}
  ~Timers();

 private:
  friend class Timer;
  using Schedule = std::multimap<Clock::time_point, Timer*>;

  void Work();

  Mutex mutex_;
  std::condition_variable sooner_;
  std::condition_variable fired_;
  Schedule schedule_ ABSL_GUARDED_BY(mutex_);
  Clock::time_point wake_at_ ABSL_GUARDED_BY(mutex_) = kNever;
  const Timer* firing_ ABSL_GUARDED_BY(mutex_) = nullptr;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::jthread thread_;
};

// Calls a function at a set time. The function must not block, but may set or destroy its timer.
// Thread-safe.
class Timer {
 public:
  Timer(Timers& timers, std::function<void()> fire) : timers_(timers), fire_(std::move(fire)) {}
  Timer(const Timer&) = delete;
  Timer& operator=(const Timer&) = delete;
  ~Timer() { Stop(); }

  // Replaces any earlier time. Never waits, so the function may still be running for that one.
  void Set(Clock::time_point when);

  // Unsets it and waits until the function is not running. Hold no lock that the function takes.
  void Stop();

 private:
  friend class Timers;

  void Unschedule() ABSL_EXCLUSIVE_LOCKS_REQUIRED(timers_.mutex_);

  Timers& timers_;
  const std::function<void()> fire_;
  std::optional<Timers::Schedule::iterator> entry_ ABSL_GUARDED_BY(timers_.mutex_);
};

}  // namespace matlane

#endif  // MATLANE_BASE_TIMERS_H_
