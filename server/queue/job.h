#ifndef MATLANE_SERVER_QUEUE_JOB_H_
#define MATLANE_SERVER_QUEUE_JOB_H_

#include <atomic>
#include <chrono>
#include <cstdint>

#include "absl/status/status.h"

namespace matlane::server {

using Clock = std::chrono::steady_clock;

// All that the queue knows of a call.
struct Job {
  // Only jobs with the same key share a batch.
  uint32_t batch_key = 0;
  int64_t bytes = 0;
  // An estimate of its time on the device.
  Clock::duration cost = {};
  int priority = 0;
  Clock::time_point deadline = Clock::time_point::max();
  std::atomic<bool> cancelled = false;

  // Set by the queue. The sequence is 0 unless the job is queued.
  Clock::time_point queued_at;
  uint64_t sequence = 0;
};

inline absl::Status CancelledError() { return absl::CancelledError("the call was cancelled"); }

}  // namespace matlane::server

#endif  // MATLANE_SERVER_QUEUE_JOB_H_
