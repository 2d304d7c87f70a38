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
    // `stream` is this batch's alone. Calling `pause` runs a batch of waiting short jobs there and
    // then.
    virtual void Run(int stream, std::span<Job* const> batch, absl::FunctionRef<void()> pause) = 0;
    virtual void Drop(Job& job, const absl::Status& reason) = 0;
  };

  Dispatcher(BatchPolicy policy, int streams, Runner& runner);
  // Drops what is queued, and waits for what is running.
  ~Dispatcher();

  // Queues the job, but leaves it to Start, so that jobs that arrive together share a batch.
  void Enqueue(Job& job);
  // Sets the queued jobs going. A tiny batch may run on this thread.
  void Start();
  void Submit(Job& job) {
    Enqueue(job);
    Start();
  }

  // Sets job.cancelled, and drops the job if it is queued. It may not have been submitted yet.
  void Cancel(Job& job);

  // Drops the queued jobs and all later ones, for `reason`. Only the first reason counts.
  void Close(const absl::Status& reason);

  int64_t depth() const;
  // An estimate of the time that the queued jobs need.
  Clock::duration backlog() const;

 private:
  void Work();
  // False if no stream is free or nothing is due, and then sets when to look again.
  bool RunNext(std::unique_lock<std::mutex>& lock, Clock::time_point& next_due);
  void LetShortJobsPass(int stream);
  void Deliver(int stream, const BatchQueue::Taken& taken, absl::FunctionRef<void()> pause);

  Runner& runner_;
  const Clock::duration max_inline_cost_;
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  BatchQueue queue_;               // Guarded by mutex_.
  absl::Status closed_;            // Guarded by mutex_. OK while open.
  std::vector<int> free_streams_;  // Guarded by mutex_.
  std::vector<std::jthread> workers_;
};

}  // namespace matlane::server

#endif  // MATLANE_SERVER_QUEUE_DISPATCHER_H_
