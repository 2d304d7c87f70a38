#ifndef MATLANE_CLIENT_CPP_CALL_CONTEXT_H_
#define MATLANE_CLIENT_CPP_CALL_CONTEXT_H_

#include <algorithm>
#include <condition_variable>
#include <functional>
#include <optional>
#include <utility>

#include "absl/strings/ascii.h"
#include "base/clock.h"
#include "base/mutex.h"
#include "matlane/operators.h"

namespace matlane::internal {

// One call as its caller sees it, over all the RPCs and attempts that it takes. One thread works on
// it at a time, and any may cancel it.
class CallContext {
 public:
  // `options` must outlive it.
  explicit CallContext(const CallOptions& options)
      : options(options), deadline(options.timeout ? After(*options.timeout) : kNever) {}

  void Cancel() {
    const MutexLock lock(mutex_);
    cancelled_ = true;
    if (interrupt_) interrupt_();
    woken_.notify_all();
  }

  // Repeats an interruption that came at a bad moment.
  void InterruptAgain() {
    const MutexLock lock(mutex_);
    if (interrupt_) interrupt_();
  }

  bool cancelled() const {
    const MutexLock lock(mutex_);
    return cancelled_;
  }

  // Whether it has a traceparent that a header can hold. gRPC aborts on any other character.
  bool traced() const {
    return !options.traceparent.empty() &&
           std::ranges::all_of(options.traceparent, absl::ascii_isgraph);
  }

  // Says how to stop the RPC under way, and does so if it is cancelled already. Null ends that.
  void SetInterrupt(std::function<void()> interrupt) {
    const MutexLock lock(mutex_);
    interrupt_ = std::move(interrupt);
    if (cancelled_ && interrupt_) interrupt_();
  }

  // Returns early on cancellation.
  void SleepUntil(Clock::time_point time) {
    MutexLock lock(mutex_);
    woken_.wait_until(lock, time, [this] {
      mutex_.AssumeHeld();
      return cancelled_;
    });
  }

  const CallOptions& options;
  const Clock::time_point deadline;
  // When it first got no answer.
  std::optional<Clock::time_point> failing_since;
  // When a full server first refused it.
  std::optional<Clock::time_point> refused_since;

 private:
  mutable Mutex mutex_;
  std::condition_variable woken_;
  std::function<void()> interrupt_ ABSL_GUARDED_BY(mutex_);
  bool cancelled_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace matlane::internal

#endif  // MATLANE_CLIENT_CPP_CALL_CONTEXT_H_
