#ifndef MATLANE_SERVER_QUEUE_JOB_H_
#define MATLANE_SERVER_QUEUE_JOB_H_

#include <algorithm>
#include <atomic>
#include <cstdint>

#include "absl/status/status.h"
#include "base/clock.h"

namespace matlane::server {

// All that the queue knows of a call.
struct Job {
  // Jobs share a batch if they have the same key and `shared`, or are runs of the same `program`.
  uint32_t batch_key = 0;
  // 0 for a single operator.
  uint64_t program = 0;
  int64_t bytes = 0;
  // An estimate of its time on the device.
  Clock::duration cost = {};
  // A large operand that a batch reads once for all its jobs, and the time for that, which `bytes`
  // and `cost` leave out. Of a program's weights it is the largest, and the time is for them all.
  const void* shared = nullptr;
  Clock::duration shared_cost = {};
  // Teams take turns, and so do priorities within a team.
  int team = 0;
  int priority = 0;
  Clock::time_point deadline = kNever;
  std::atomic<bool> cancelled = false;

  // Set by the queue. The sequence is 0 unless the job is queued.
  Clock::time_point queued_at;
  uint64_t sequence = 0;
};

// An estimate as a job's cost. It is capped, so that sums of costs cannot overflow.
inline Clock::duration CostOf(double seconds) {
  constexpr double kLongest = 3600;
  return std::chrono::duration_cast<Clock::duration>(
      std::chrono::duration<double>(std::min(seconds, kLongest)));
}

inline absl::Status CancelledError() { return absl::CancelledError("the call was cancelled"); }

}  // namespace matlane::server

#endif  // MATLANE_SERVER_QUEUE_JOB_H_
