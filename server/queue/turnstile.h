#ifndef MATLANE_SERVER_QUEUE_TURNSTILE_H_
#define MATLANE_SERVER_QUEUE_TURNSTILE_H_

#include <cstdint>
#include <deque>

#include "base/mutex.h"
#include "server/queue/job.h"

namespace matlane::server {

// Lets a number of jobs have a turn at once. The others wait in order, holding no thread.
// Thread-safe.
class Turnstile {
 public:
  // True if the job has its turn now, as fewer than `turns` do. If not, a later Leave returns it.
  bool Enter(Job& job, int64_t turns);

  // Ends a turn. Returns the waiting job that now has it, or null.
  Job* Leave();

  // True if the job was waiting, and no longer is.
  bool GiveUp(Job& job);

 private:
  Mutex mutex_;
  int64_t in_turn_ ABSL_GUARDED_BY(mutex_) = 0;
  std::deque<Job*> waiting_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace matlane::server

#endif  // MATLANE_SERVER_QUEUE_TURNSTILE_H_
