#include "server/queue/batch_queue.h"

#include <algorithm>
#include <climits>
#include <utility>

namespace matlane::server {
namespace {

// A batch may do this many times the work of reading its shared operand, to make that worthwhile.
constexpr int kWorkPerSharedRead = 4;
// One that is long anyway may do more, until the read hardly counts, while it stays within a time.
constexpr int kMostWorkPerSharedRead = 16;
constexpr std::chrono::milliseconds kLongestGrownBatch(50);

// A batch stops growing before it would take more than one part in this many of a job's time left.
constexpr int kTimeLeftPerBatch = 2;

// Behind a backlog, every job would reach the front just before its deadline, and finish just
// after. So while others wait, one that has waited this many times the time it has left is given
// up.
constexpr int kWaitPerTimeLeft = 8;

// Each class of lengths reaches this many times as far as the one before.
constexpr int kClassRatio = 4;

// Past this, a backlog whose estimates are all too low goes in order instead of all starting.
constexpr int kMostPausedPerFlow = 4;

}  // namespace

bool BatchQueue::Batch::cancelled() const {
  return std::all_of(jobs.begin(), jobs.end(),
                     [](const Job* job) { return job->cancelled.load(); });
}

void BatchQueue::Push(Job& job, Clock::time_point now) {
  job.queued_at = now;
  job.sequence = ++pushed_;
  const LaneKey key = KeyOf(job);
  Lane& lane = lanes_[key];
  if (lane.jobs.empty()) lane.flow = &shares_.Join(key.flow);
  lane.jobs.emplace_hint(lane.jobs.end(), job.sequence, &job);
  ++size_;
  cost_ += job.cost + job.shared_cost;
}

bool BatchQueue::Remove(Job& job) {
  if (job.sequence == 0) return false;
  const auto lane = lanes_.find(KeyOf(job));
  lane->second.jobs.erase(std::exchange(job.sequence, 0));
  if (lane->second.jobs.empty()) {
    shares_.Leave(*lane->second.flow);
    lanes_.erase(lane);
  }
  --size_;
  cost_ -= job.cost + job.shared_cost;
  return true;
}

int BatchQueue::LengthClass(Clock::duration length) const {
  int length_class = 0;
  for (; length > policy_.max_cost; length /= kClassRatio) ++length_class;
  return length_class;
}

BatchQueue::LaneKey BatchQueue::KeyOf(const Job& job) const {
  const int length_class = LengthClass(job.cost + job.shared_cost);
  return {job.batch_key,
          reinterpret_cast<uintptr_t>(job.shared),
          length_class == 0,
          job.program,
          {job.team, job.priority, length_class}};
}

Clock::duration BatchQueue::MostCost(const LaneKey& key) const {
  const Clock::duration read = lanes_.at(key).head().shared_cost;
  const Clock::duration usual = std::max(policy_.max_cost, kWorkPerSharedRead * read);
  if (key.is_short) return usual;
  return std::max(usual,
                  std::min<Clock::duration>(kMostWorkPerSharedRead * read, kLongestGrownBatch));
}

std::vector<Job*> BatchQueue::BatchFrom(const LaneKey& key, Clock::time_point now,
                                        bool& full) const {
  const Lane& own = lanes_.at(key);
  Clock::duration max_cost = MostCost(key);
  std::vector<Job*> batch;
  int64_t bytes = 0;
  Clock::duration cost = {};
  const auto fill_from = [&](const Lane& lane) {
    for (auto entry = lane.jobs.begin(); entry != lane.jobs.end() && !full; ++entry) {
      Job& job = *entry->second;
      bytes += job.bytes;
      cost += job.cost;
      full = bytes > policy_.max_bytes || cost > max_cost;
      if (!full || batch.empty()) batch.push_back(&job);
      full = full || batch.size() == policy_.max_jobs;
      const Clock::duration spare = (job.deadline - now) / kTimeLeftPerBatch - job.shared_cost;
      max_cost = std::min(max_cost, std::max(spare, policy_.max_cost));
    }
  };
  full = false;
  fill_from(own);
  const auto end =
      lanes_.upper_bound({key.batch_key, key.shared, key.is_short, UINT64_MAX, {INT_MAX}});
  for (auto lane = lanes_.lower_bound({key.batch_key, key.shared, key.is_short, 0, {INT_MIN}});
       lane != end; ++lane) {
    if (&lane->second != &own) fill_from(lane->second);
  }
  if (key.program == 0) return batch;
  for (const auto& [other, lane] : lanes_) {
    const bool taken = other.batch_key == key.batch_key && other.shared == key.shared;
    if (taken || other.program != key.program || other.is_short != key.is_short) continue;
    if (other.shared != key.shared) cost += lane.head().shared_cost;
    fill_from(lane);
  }
  return batch;
}

Clock::time_point BatchQueue::DueAt(const LaneKey& key, const Lane& lane,
                                    Clock::time_point now) const {
  const Clock::time_point queued_at = lane.head().queued_at;
  if (policy_.max_delay == Clock::duration::zero()) return queued_at;
  bool full = false;
  BatchFrom(key, now, full);
  return full ? queued_at : queued_at + policy_.max_delay;
}

bool BatchQueue::MayStart(const LaneKey& key, int stream) const {
  if (stream < policy_.short_streams && !key.is_short) return false;
  return std::count_if(paused_.begin(), paused_.end(), [&](const Batch* batch) {
           return batch->shares_[0].flow->key.team == key.flow.team;
         }) < kMostPausedPerTeam;
}

BatchQueue::Candidate BatchQueue::Next(Clock::time_point now, int stream,
                                       Clock::time_point& next_due) const {
  Candidate best;
  const auto consider = [&](const Candidate& other) {
    if (best.flow == nullptr || shares_.Precedes(*other.flow, *best.flow) ||
        (!shares_.Precedes(*best.flow, *other.flow) && other.sequence < best.sequence)) {
      best = other;
    }
  };
  for (Batch* batch : paused_) {
    if (batch->stream != stream) continue;
    const Candidate candidate = {batch->shares_[0].flow, batch->sequence_, nullptr, batch};
    // All it has left to do is to give its memory back.
    if (batch->cancelled()) return candidate;
    consider(candidate);
  }
  for (const auto& [key, lane] : lanes_) {
    if (!MayStart(key, stream)) continue;
    if (const Clock::time_point due = DueAt(key, lane, now); due > now) {
      next_due = std::min(next_due, due);
    } else {
      consider({lane.flow, lane.head().sequence, &key});
    }
  }
  return best;
}

void BatchQueue::Add(Job& job, Batch& batch) {
  const FairShares::FlowKey flow = KeyOf(job).flow;
  if (batch.jobs.empty()) batch.sequence_ = job.sequence;
  if (batch.jobs.empty() || batch.shares_.back().flow->key != flow) {
    batch.shares_.push_back({&shares_.Join(flow), 0});
  }
  ++batch.shares_.back().jobs;
  batch.jobs.push_back(&job);
}

BatchQueue::Taken BatchQueue::Take(Clock::time_point now, int stream) {
  Taken taken;
  while (taken.batch.jobs.empty() && taken.resumed == nullptr) {
    const Candidate next = Next(now, stream, taken.next_due);
    if (next.flow == nullptr) return taken;
    if (next.paused == nullptr || !next.paused->cancelled()) shares_.Serve(*next.flow);
    if (next.paused != nullptr) {
      std::erase(paused_, next.paused);
      taken.resumed = next.paused;
      continue;
    }
    bool full = false;
    const std::vector<Job*> jobs = BatchFrom(*next.lane, now, full);
    taken.batch.jobs.reserve(jobs.size());
    for (Job* job : jobs) {
      const Clock::duration behind_it = cost_ - job->cost - job->shared_cost;
      const bool hopeless =
          job->deadline - now <= std::min((now - job->queued_at) / kWaitPerTimeLeft, behind_it);
      hopeless ? taken.expired.push_back(job) : Add(*job, taken.batch);
      Remove(*job);
    }
  }
  Batch& batch = taken.resumed != nullptr ? *taken.resumed : taken.batch;
  batch.stream = stream;
  batch.paused = false;
  batch.turn_began_ = batch.charged_until_ = now;
  return taken;
}

void BatchQueue::Charge(Batch& batch, Clock::time_point now) {
  const Clock::duration used = now - std::exchange(batch.charged_until_, now);
  batch.used_ += used;
  for (const Batch::Share& share : batch.shares_) {
    shares_.Charge(*share.flow, used * share.jobs / std::ssize(batch.jobs));
  }
}

// A batch that takes far longer than its estimate must not hold up those that do not.
void BatchQueue::ReclassifyIfOverrun(Batch& batch) {
  Flow*& flow = batch.shares_[0].flow;
  if (LengthClass(batch.used_ / kClassRatio) <= flow->key.length_class) return;
  const FairShares::FlowKey longer = {flow->key.team, flow->key.priority, LengthClass(batch.used_)};
  const auto in_longer = [&](const Batch* other) { return other->shares_[0].flow->key == longer; };
  if (std::count_if(paused_.begin(), paused_.end(), in_longer) >= kMostPausedPerFlow) return;
  shares_.Leave(*std::exchange(flow, &shares_.Join(longer)));
}

bool BatchQueue::PauseIfTurnIsOver(Batch& batch, Clock::time_point now) {
  ReclassifyIfOverrun(batch);
  Charge(batch, now);
  if (batch.cancelled()) return false;
  const Flow& own = *batch.shares_[0].flow;
  Clock::time_point next_due = kNever;
  const Candidate rival = Next(now, batch.stream, next_due);
  if (rival.paused == nullptr || !rival.paused->cancelled()) {
    if (rival.flow == nullptr || !shares_.Precedes(*rival.flow, own)) {
      shares_.Serve(own);
      return false;
    }
    if (rival.flow->key.length_class > 0 && rival.flow->key.priority <= own.key.priority &&
        now - batch.turn_began_ < kLeastTurn) {
      return false;
    }
  }
  batch.paused = true;
  paused_.push_back(&batch);
  return true;
}

void BatchQueue::Finish(Batch& batch, Clock::time_point now) {
  Charge(batch, now);
  for (const Batch::Share& share : batch.shares_) shares_.Leave(*share.flow);
}

std::vector<Job*> BatchQueue::TakeAll() {
  std::vector<Job*> all;
  for (const auto& [key, lane] : lanes_) {
    for (const auto& [sequence, job] : lane.jobs) all.push_back(job);
  }
  for (Job* job : all) Remove(*job);
  return all;
}

}  // namespace matlane::server
