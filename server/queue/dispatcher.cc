#include "server/queue/dispatcher.h"

#include <algorithm>
#include <utility>

namespace matlane::server {
namespace {

// How many tiny batches a thread that has other work runs in a row.
constexpr int kMostInlineBatches = 4;

void InsertInOrder(std::vector<int>& streams, int stream) {
  streams.insert(std::lower_bound(streams.begin(), streams.end(), stream), stream);
}

}  // namespace

Clock::duration TimeOutsidePauses(absl::FunctionRef<void(Pause)> work, Pause pause) {
  Clock::duration used = {};
  Clock::time_point since = Clock::now();
  work([&] {
    used += Clock::now() - since;
    pause();
    since = Clock::now();
  });
  return used + (Clock::now() - since);
}

Dispatcher::Dispatcher(BatchPolicy policy, int streams, Runner& runner)
    : runner_(runner), max_inline_cost_(policy.max_inline_cost), streams_(streams), queue_(policy) {
  const MutexLock lock(mutex_);
  for (int i = 0; i < streams; ++i) {
    free_streams_.push_back(i);
    workers_.emplace_back([this] { Work(); });
  }
}

void Dispatcher::Enqueue(Job& job) {
  MutexLock lock(mutex_);
  const absl::Status refusal = job.cancelled ? CancelledError() : closed_;
  if (refusal.ok()) return queue_.Push(job, Clock::now());
  lock.unlock();
  runner_.Drop(job, refusal);
}

void Dispatcher::Start() {
  MutexLock lock(mutex_);
  Clock::time_point next_due = kNever;
  for (int i = 0; i < kMostInlineBatches && queue_.size() > 0 && queue_.cost() < max_inline_cost_;
       ++i) {
    if (!RunNext(lock, Thread::kCallers, next_due)) break;
  }
  // Whoever holds a stream looks at the queue again when it is done.
  if (!NeedsWorker()) return;
  lock.unlock();
  changed_.notify_one();
}

void Dispatcher::Cancel(Job& job) {
  MutexLock lock(mutex_);
  job.cancelled = true;
  if (!queue_.Remove(job)) return;
  lock.unlock();
  runner_.Drop(job, CancelledError());
}

void Dispatcher::Close(const absl::Status& reason) {
  MutexLock lock(mutex_);
  closed_.Update(reason);
  const std::vector<Job*> queued = queue_.TakeAll();
  lock.unlock();
  changed_.notify_all();
  for (Job* job : queued) runner_.Drop(*job, reason);
}

void Dispatcher::Stop() {
  Close(absl::UnavailableError("the server is stopping"));
  MutexLock lock(mutex_);
  const std::vector<std::jthread> workers = std::exchange(workers_, {});
  lock.unlock();
}

int64_t Dispatcher::depth() const {
  const MutexLock lock(mutex_);
  int64_t depth = queue_.size();
  for (const BatchQueue::Batch* batch : queue_.paused()) depth += std::ssize(batch->jobs);
  return depth;
}

Clock::duration Dispatcher::backlog() const {
  const MutexLock lock(mutex_);
  return queue_.cost() / streams_;
}

bool Dispatcher::Advanced() {
  const MutexLock lock(mutex_);
  return std::exchange(advanced_, false) || std::ssize(free_streams_) == streams_;
}

bool Dispatcher::NeedsWorker() const {
  return !free_streams_.empty() && (queue_.size() > 0 || !queue_.paused().empty());
}

void Dispatcher::Work() {
  MutexLock lock(mutex_);
  while (closed_.ok() || !queue_.paused().empty()) {
    Clock::time_point next_due = kNever;
    if (!RunNext(lock, Thread::kWorker, next_due)) changed_.wait_until(lock, next_due);
  }
  // Others may have stayed for the sake of a paused batch.
  changed_.notify_all();
}

bool Dispatcher::RunNext(MutexLock& lock, Thread thread, Clock::time_point& next_due) {
  if (!NeedsWorker()) return false;
  const Clock::time_point now = Clock::now();
  for (const int stream : free_streams_) {
    BatchQueue::Taken taken = queue_.Take(now, stream);
    next_due = std::min(next_due, taken.next_due);
    const bool starts = !taken.batch.jobs.empty();
    if (!starts && taken.resumed == nullptr && taken.expired.empty()) continue;
    advanced_ = true;
    if (starts || taken.resumed != nullptr) std::erase(free_streams_, stream);
    if (taken.resumed != nullptr) resumed_.notify_all();
    // What is left may have been this worker's to wait for.
    if (NeedsWorker()) changed_.notify_one();
    WithoutLock(lock, [&] { Deliver(taken, thread); });
    if (starts) {
      queue_.Finish(taken.batch, Clock::now());
      InsertInOrder(free_streams_, stream);
      advanced_ = true;
    }
    return true;
  }
  return false;
}

void Dispatcher::Deliver(BatchQueue::Taken& taken, Thread thread) {
  for (Job* job : taken.expired) {
    runner_.Drop(*job, absl::DeadlineExceededError("the call's time ran out in the queue"));
  }
  if (taken.batch.jobs.empty()) return;
  runner_.Run(taken.batch.stream, taken.batch.jobs, [&] {
    if (thread == Thread::kWorker) OfferTurn(taken.batch);
  });
}

void Dispatcher::OfferTurn(BatchQueue::Batch& batch) {
  MutexLock lock(mutex_);
  advanced_ = true;
  if (!closed_.ok() || !queue_.PauseIfTurnIsOver(batch, Clock::now())) return;
  InsertInOrder(free_streams_, batch.stream);
  if (workers_.size() < streams_ + queue_.paused().size()) {
    workers_.emplace_back([this] { Work(); });
  }
  changed_.notify_one();
  resumed_.wait(lock, [&batch] { return !batch.paused; });
}

}  // namespace matlane::server
