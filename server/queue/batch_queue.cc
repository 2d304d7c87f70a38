#include "server/queue/batch_queue.h"

#include <algorithm>
#include <climits>
#include <utility>

#include "absl/container/inlined_vector.h"

namespace matlane::server {
namespace {

// A batch may do this many times the work of reading its shared operand, to make that worthwhile.
constexpr int kWorkPerSharedRead = 4;

// Behind a backlog, every job would reach the front just before its deadline, and finish just
// after. So while others wait, one that has waited this many times the time it has left is given
// up.
constexpr int kWaitPerTimeLeft = 8;

}  // namespace

bool BatchQueue::MoreUrgent::operator()(const Job* a, const Job* b) const {
  return std::pair(a->queued_at - a->priority * kPriorityStep, a->sequence) <
         std::pair(b->queued_at - b->priority * kPriorityStep, b->sequence);
}

void BatchQueue::Push(Job& job, Clock::time_point now) {
  job.queued_at = now;
  job.sequence = ++pushed_;
  lanes_[KeyOf(job)].insert(&job);
  ++size_;
  cost_ += job.cost + job.shared_cost;
  if (job.team >= std::ssize(served_until_)) served_until_.resize(job.team + 1);
}

bool BatchQueue::Remove(Job& job) {
  if (job.sequence == 0) return false;
  const auto lane = lanes_.find(KeyOf(job));
  lane->second.erase(&job);
  if (lane->second.empty()) lanes_.erase(lane);
  job.sequence = 0;
  --size_;
  cost_ -= job.cost + job.shared_cost;
  return true;
}

BatchQueue::LaneKey BatchQueue::KeyOf(const Job& job) const {
  return {job.batch_key, reinterpret_cast<uintptr_t>(job.shared),
          job.cost + job.shared_cost <= policy_.max_cost, job.team};
}

std::vector<Job*> BatchQueue::BatchFrom(const LaneKey& key, bool& full) const {
  const Lane& own = lanes_.at(key);
  const Clock::duration max_cost =
      std::max(policy_.max_cost, kWorkPerSharedRead * (*own.begin())->shared_cost);
  std::vector<Job*> batch;
  int64_t bytes = 0;
  Clock::duration cost = {};
  const auto fill_from = [&](const Lane& lane) {
    for (auto job = lane.begin(); job != lane.end() && !full; ++job) {
      bytes += (*job)->bytes;
      cost += (*job)->cost;
      full = bytes > policy_.max_bytes || cost > max_cost;
      if (!full || batch.empty()) batch.push_back(*job);
      full = full || batch.size() == policy_.max_jobs;
    }
  };
  full = false;
  fill_from(own);
  const auto end = lanes_.upper_bound({key.batch_key, key.shared, key.is_short, INT_MAX});
  for (auto lane = lanes_.lower_bound({key.batch_key, key.shared, key.is_short, 0}); lane != end;
       ++lane) {
    if (lane->first.team != key.team) fill_from(lane->second);
  }
  return batch;
}

Clock::time_point BatchQueue::DueAt(const LaneKey& key, const Lane& lane) const {
  const Clock::time_point queued_at = (*lane.begin())->queued_at;
  if (policy_.max_delay == Clock::duration::zero()) return queued_at;
  bool full = false;
  BatchFrom(key, full);
  return full ? queued_at : queued_at + policy_.max_delay;
}

const Job* BatchQueue::Next(Clock::time_point now, Eligible eligible,
                            Clock::time_point& next_due) const {
  absl::InlinedVector<const Job*, 8> heads(served_until_.size());
  for (const auto& [key, lane] : lanes_) {
    if (eligible == Eligible::kShort && !key.is_short) continue;
    const Job*& head = heads[key.team];
    if (const Clock::time_point due = DueAt(key, lane); due > now) {
      next_due = std::min(next_due, due);
    } else if (head == nullptr || MoreUrgent()(*lane.begin(), head)) {
      head = *lane.begin();
    }
  }
  const auto waiting_since = [&](const Job* job) {
    return std::max(job->queued_at, std::min(served_until_[job->team], now)) -
           job->priority * kPriorityStep;
  };
  const Job* best = nullptr;
  for (const Job* head : heads) {
    if (head != nullptr && (best == nullptr || waiting_since(head) < waiting_since(best)))
      best = head;
  }
  return best;
}

BatchQueue::Taken BatchQueue::Take(Clock::time_point now, Eligible eligible) {
  Taken taken;
  while (taken.batch.empty()) {
    const Job* head = Next(now, eligible, taken.next_due);
    if (head == nullptr) break;
    served_until_[head->team] = now + head->cost + head->shared_cost;
    bool full = false;
    for (Job* job : BatchFrom(KeyOf(*head), full)) {
      Remove(*job);
      const Clock::duration left = job->deadline - now;
      const bool hopeless = left <= std::min((now - job->queued_at) / kWaitPerTimeLeft, cost_);
      (hopeless ? taken.expired : taken.batch).push_back(job);
    }
  }
  return taken;
}

std::vector<Job*> BatchQueue::TakeAll() {
  std::vector<Job*> all;
  for (const auto& [key, lane] : lanes_) all.insert(all.end(), lane.begin(), lane.end());
  for (Job* job : all) Remove(*job);
  return all;
}

}  // namespace matlane::server
