#ifndef MATLANE_SERVER_QUEUE_DISPATCHER_H_
#define MATLANE_SERVER_QUEUE_DISPATCHER_H_

#include <condition_variable>
#include <mutex>
#include <span>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "server/queue/batch_queue.h"

namespace matlane::server {

// The queue and its workers. Every submitted job reaches the runner exactly once, through Run or
// Drop. Thread-safe.
class Dispatcher {
 public:
  // Called with no lock held. The dispatcher does not touch a job after handing it over.
  class Runner {
   public:
    virtual ~Runner() = default;
    // On the thread of `worker`. Calling `pause` runs a batch of waiting short jobs there and then.
    virtual void Run(int worker, std::span<Job* const> batch, absl::FunctionRef<void()> pause) = 0;
    virtual void Drop(Job& job, const absl::Status& reason) = 0;
  };

  Dispatcher(BatchPolicy policy, int workers, Runner& runner);
  // Drops what is queued, and waits for what is running.
  ~Dispatcher();

  void Submit(Job& job);

  // Sets job.cancelled, and drops the job if it is queued. It may not have been submitted yet.
  void Cancel(Job& job);

  // Drops the queued jobs and all later ones, for `reason`. Only the first reason counts.
  void Close(const absl::Status& reason);

  int64_t depth() const;

 private:
  void Work(int worker);
  void LetShortJobsPass(int worker);
  void Deliver(int worker, const BatchQueue::Taken& taken, absl::FunctionRef<void()> pause);

  Runner& runner_;
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  BatchQueue queue_;     // Guarded by mutex_.
  absl::Status closed_;  // Guarded by mutex_. OK while open.
  std::vector<std::jthread> workers_;
};

}  // namespace matlane::server

#endif  // MATLANE_SERVER_QUEUE_DISPATCHER_H_
