#include "server/queue/dispatcher.h"

namespace matlane::server {

namespace {

// How many tiny batches a thread that has other work runs in a row.
constexpr int kMostInlineBatches = 4;

}  // namespace

Dispatcher::Dispatcher(BatchPolicy policy, int streams, Runner& runner)
    : runner_(runner), max_inline_cost_(policy.max_inline_cost), queue_(policy) {
  for (int i = 0; i < streams; ++i) free_streams_.push_back(i);
  for (int i = 0; i < streams; ++i) workers_.emplace_back([this] { Work(); });
}

Dispatcher::~Dispatcher() { Close(absl::UnavailableError("the server is stopping")); }

void Dispatcher::Enqueue(Job& job) {
  std::unique_lock lock(mutex_);
  const absl::Status refusal = job.cancelled ? CancelledError() : closed_;
  if (refusal.ok()) return queue_.Push(job, Clock::now());
  lock.unlock();
  runner_.Drop(job, refusal);
}

void Dispatcher::Start() {
  std::unique_lock lock(mutex_);
  Clock::time_point next_due;
  for (int i = 0; i < kMostInlineBatches && queue_.size() > 0 && queue_.cost() < max_inline_cost_;
       ++i) {
    if (!RunNext(lock, next_due)) break;
  }
  // Whoever holds a stream looks at the queue again when it is done.
  if (queue_.size() == 0 || free_streams_.empty()) return;
  lock.unlock();
  changed_.notify_one();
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

Clock::duration Dispatcher::backlog() const {
  const std::lock_guard lock(mutex_);
  return queue_.cost() / workers_.size();
}

void Dispatcher::Work() {
  std::unique_lock lock(mutex_);
  while (closed_.ok()) {
    Clock::time_point next_due = kNever;
    if (!RunNext(lock, next_due)) changed_.wait_until(lock, next_due);
  }
}

bool Dispatcher::RunNext(std::unique_lock<std::mutex>& lock, Clock::time_point& next_due) {
  if (free_streams_.empty()) return false;
  const BatchQueue::Taken taken = queue_.Take(Clock::now());
  next_due = taken.next_due;
  if (taken.batch.empty() && taken.expired.empty()) return false;
  const int stream = free_streams_.back();
  free_streams_.pop_back();
  // What is left may have been this worker's to wait for.
  if (queue_.size() > 0 && !free_streams_.empty()) changed_.notify_one();
  lock.unlock();
  Deliver(stream, taken, [&] { LetShortJobsPass(stream); });
  lock.lock();
  free_streams_.push_back(stream);
  return true;
}

void Dispatcher::LetShortJobsPass(int stream) {
  std::unique_lock lock(mutex_);
  const BatchQueue::Taken taken = queue_.Take(Clock::now(), BatchQueue::Eligible::kShort);
  lock.unlock();
  Deliver(stream, taken, [] {});
}

void Dispatcher::Deliver(int stream, const BatchQueue::Taken& taken,
                         absl::FunctionRef<void()> pause) {
  for (Job* job : taken.expired) {
    runner_.Drop(*job, absl::DeadlineExceededError("the call's time ran out in the queue"));
  }
  if (!taken.batch.empty()) runner_.Run(stream, taken.batch, pause);
}

}  // namespace matlane::server
