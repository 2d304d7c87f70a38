#ifndef MATLANE_SERVER_QUEUE_DISPATCHER_H_
#define MATLANE_SERVER_QUEUE_DISPATCHER_H_

#include <condition_variable>
#include <span>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "base/mutex.h"
#include "server/queue/batch_queue.h"

namespace matlane::server {

// What long work calls every few milliseconds, holding no lock. It returns at once, or after others
// have had their turn.
using Pause = absl::FunctionRef<void()>;

// Runs `work`, and gives the time that it took outside its pauses.
Clock::duration TimeOutsidePauses(absl::FunctionRef<void(Pause)> work, Pause pause);

// The queue and its workers. Every submitted job reaches the runner exactly once, through Run or
// Drop. A paused batch keeps its worker, so workers are added as batches pause. Thread-safe.
class Dispatcher {
 public:
  // Called with no lock held. The dispatcher touches a job that it has handed over only within
  // `pause`.
  class Runner {
   public:
    virtual ~Runner() = default;
    // `stream` is this batch's alone, except within `pause`.
    virtual void Run(int stream, std::span<Job* const> batch, Pause pause) = 0;
    virtual void Drop(Job& job, const absl::Status& reason) = 0;
  };

  Dispatcher(BatchPolicy policy, int streams, Runner& runner);
  ~Dispatcher() { Stop(); }

  // Queues the job, but leaves it to Start, so that jobs that arrive together share a batch.
  void Enqueue(Job& job) ABSL_LOCKS_EXCLUDED(mutex_);
  // Sets the queued jobs going. A tiny batch may run on this thread.
  void Start() ABSL_LOCKS_EXCLUDED(mutex_);
  void Submit(Job& job) {
    Enqueue(job);
    Start();
  }

  // Sets job.cancelled, and drops the job if it is queued. It may not have been submitted yet.
  void Cancel(Job& job) ABSL_LOCKS_EXCLUDED(mutex_);

  // Drops the queued jobs and all later ones, for `reason`. Only the first reason counts.
  void Close(const absl::Status& reason) ABSL_LOCKS_EXCLUDED(mutex_);
  // Closes it, and waits for the batches that have started.
  void Stop() ABSL_LOCKS_EXCLUDED(mutex_);

  // The jobs that are queued or paused.
  int64_t depth() const ABSL_LOCKS_EXCLUDED(mutex_);
  // An estimate of the time that the queued jobs need.
  Clock::duration backlog() const ABSL_LOCKS_EXCLUDED(mutex_);
  // Whether nothing is running, or a batch has begun, offered to pause or ended since the last
  // call.
  bool Advanced() ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  enum class Thread { kWorker, kCallers };

  void Work() ABSL_LOCKS_EXCLUDED(mutex_);
  // False if no free stream has anything to do, and then lowers `next_due` to when one will.
  bool RunNext(MutexLock& lock, Thread thread, Clock::time_point& next_due)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Deliver(BatchQueue::Taken& taken, Thread thread) ABSL_LOCKS_EXCLUDED(mutex_);
  void OfferTurn(BatchQueue::Batch& batch) ABSL_LOCKS_EXCLUDED(mutex_);
  bool NeedsWorker() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Runner& runner_;
  const Clock::duration max_inline_cost_;
  const int streams_;
  mutable Mutex mutex_;
  std::condition_variable changed_;
  std::condition_variable resumed_;
  BatchQueue queue_ ABSL_GUARDED_BY(mutex_);
  // OK while open.
  absl::Status closed_ ABSL_GUARDED_BY(mutex_);
  // In rising order, so that short jobs go first to the streams that are kept for them.
  std::vector<int> free_streams_ ABSL_GUARDED_BY(mutex_);
  bool advanced_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<std::jthread> workers_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace matlane::server

#endif  // MATLANE_SERVER_QUEUE_DISPATCHER_H_
