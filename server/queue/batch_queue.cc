#include "server/queue/batch_queue.h"

#include <algorithm>

namespace matlane::server {

bool BatchQueue::MoreUrgent::operator()(const Job* a, const Job* b) const {
  return std::pair(a->queued_at - a->priority * kPriorityStep, a->sequence) <
         std::pair(b->queued_at - b->priority * kPriorityStep, b->sequence);
}

void BatchQueue::Push(Job& job, Clock::time_point now) {
  job.queued_at = now;
  job.sequence = ++pushed_;
  lanes_[KeyOf(job)].insert(&job);
  ++size_;
}

bool BatchQueue::Remove(Job& job) {
  if (job.sequence == 0) return false;
  const auto lane = lanes_.find(KeyOf(job));
  lane->second.erase(&job);
  if (lane->second.empty()) lanes_.erase(lane);
  job.sequence = 0;
  --size_;
  return true;
}

size_t BatchQueue::BatchSize(const Lane& lane) const {
  int jobs = 0;
  int64_t bytes = 0;
  Clock::duration cost = {};
  for (const Job* job : lane) {
    bytes += job->bytes;
    cost += job->cost;
    if (jobs == policy_.max_jobs || bytes > policy_.max_bytes || cost > policy_.max_cost) break;
    ++jobs;
  }
  return std::max(jobs, 1);
}

Clock::time_point BatchQueue::DueAt(const LaneKey& key, const Lane& lane) const {
  const Clock::time_point queued_at = (*lane.begin())->queued_at;
  if (policy_.max_delay == Clock::duration::zero() || !key.second) return queued_at;
  const size_t size = BatchSize(lane);
  const bool full = size < lane.size() || size == policy_.max_jobs;
  return full ? queued_at : queued_at + policy_.max_delay;
}

BatchQueue::Taken BatchQueue::Take(Clock::time_point now, Eligible eligible) {
  Taken taken;
  while (taken.batch.empty()) {
    const Lane* best = nullptr;
    for (const auto& [key, lane] : lanes_) {
      if (eligible == Eligible::kShort && !key.second) continue;
      if (const Clock::time_point due = DueAt(key, lane); due > now) {
        taken.next_due = std::min(taken.next_due, due);
      } else if (best == nullptr || MoreUrgent()(*lane.begin(), *best->begin())) {
        best = &lane;
      }
    }
    if (best == nullptr) break;
    for (Job* job : std::vector(best->begin(), std::next(best->begin(), BatchSize(*best)))) {
      Remove(*job);
      (job->deadline <= now ? taken.expired : taken.batch).push_back(job);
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
