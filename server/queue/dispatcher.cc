#include "server/queue/dispatcher.h"

namespace matlane::server {

Dispatcher::Dispatcher(BatchPolicy policy, int workers, Runner& runner)
    : runner_(runner), queue_(policy) {
  for (int i = 0; i < workers; ++i) workers_.emplace_back([this, i] { Work(i); });
}

Dispatcher::~Dispatcher() { Close(absl::UnavailableError("the server is stopping")); }

void Dispatcher::Submit(Job& job) {
  std::unique_lock lock(mutex_);
  const absl::Status refusal = job.cancelled ? CancelledError() : closed_;
  if (refusal.ok()) queue_.Push(job, Clock::now());
  lock.unlock();
  if (refusal.ok()) {
    changed_.notify_one();
  } else {
    runner_.Drop(job, refusal);
  }
}

void Dispatcher::Cancel(Job& job) {
  std::unique_lock lock(mutex_);
  job.cancelled = true;
  if (!queue_.Remove(job)) return;
  lock.unlock();
  runner_.Drop(job, CancelledError());
}

void Dispatcher::Close(const absl::Status& reason) {
  std::unique_lock lock(mutex_);
  closed_.Update(reason);
  const std::vector<Job*> queued = queue_.TakeAll();
  lock.unlock();
  changed_.notify_all();
  for (Job* job : queued) runner_.Drop(*job, reason);
}

int64_t Dispatcher::depth() const {
  const std::lock_guard lock(mutex_);
  return queue_.size();
}

void Dispatcher::Work(int worker) {
  std::unique_lock lock(mutex_);
  while (closed_.ok()) {
    const BatchQueue::Taken taken = queue_.Take(Clock::now());
    if (taken.batch.empty() && taken.expired.empty()) {
      changed_.wait_until(lock, taken.next_due);
      continue;
    }
    // What is left may have been this worker's to wait for.
    if (queue_.size() > 0) changed_.notify_one();
    lock.unlock();
    Deliver(worker, taken, [&] { LetShortJobsPass(worker); });
    lock.lock();
  }
}

void Dispatcher::LetShortJobsPass(int worker) {
  std::unique_lock lock(mutex_);
  const BatchQueue::Taken taken = queue_.Take(Clock::now(), BatchQueue::Eligible::kShort);
  lock.unlock();
  Deliver(worker, taken, [] {});
}

void Dispatcher::Deliver(int worker, const BatchQueue::Taken& taken,
                         absl::FunctionRef<void()> pause) {
  for (Job* job : taken.expired) {
    runner_.Drop(*job, absl::DeadlineExceededError("the deadline passed in the queue"));
  }
  if (!taken.batch.empty()) runner_.Run(worker, taken.batch, pause);
}

}  // namespace matlane::server
