#ifndef MATLANE_SERVER_QUEUE_BATCH_QUEUE_H_
#define MATLANE_SERVER_QUEUE_BATCH_QUEUE_H_

#include <chrono>
#include <cstdint>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "server/queue/job.h"

namespace matlane::server {

// A batch stops growing at any of the three limits. One job alone may exceed them.
struct BatchPolicy {
  int max_jobs = 1024;
  int64_t max_bytes = 64 << 20;
  Clock::duration max_cost = std::chrono::milliseconds(2);
  // How long a batch with room left waits for more jobs.
  Clock::duration max_delay = {};
};

// Decides what runs next, and with what. It has no thread, lock or clock of its own.
//
// The most urgent job is the one that has waited longest, where each step of priority counts as
// kPriorityStep of waiting. So a high priority goes first, but cannot starve a low one.
class BatchQueue {
 public:
  static constexpr Clock::duration kPriorityStep = std::chrono::milliseconds(100);

  // A job is short if its cost is within a batch's.
  enum class Eligible { kAll, kShort };

  struct Taken {
    // Empty if nothing is due.
    std::vector<Job*> batch;
    // Jobs found to be past their deadline. They have left the queue too.
    std::vector<Job*> expired;
    // If the batch is empty: when one will be due, unless more jobs arrive.
    Clock::time_point next_due = Clock::time_point::max();
  };

  explicit BatchQueue(BatchPolicy policy) : policy_(policy) {}

  // The job must stay alive and unchanged while it is queued.
  void Push(Job& job, Clock::time_point now);

  // False if the job is not queued.
  bool Remove(Job& job);

  // The most urgent job that is due, and the next ones with its key, up to the limits.
  Taken Take(Clock::time_point now, Eligible eligible = Eligible::kAll);

  std::vector<Job*> TakeAll();

  int64_t size() const { return size_; }

 private:
  struct MoreUrgent {
    bool operator()(const Job* a, const Job* b) const;
  };
  using Lane = std::set<Job*, MoreUrgent>;
  // A batch key, and whether the jobs are short.
  using LaneKey = std::pair<uint32_t, bool>;

  LaneKey KeyOf(const Job& job) const { return {job.batch_key, job.cost <= policy_.max_cost}; }
  // How many of the lane's first jobs make a batch.
  size_t BatchSize(const Lane& lane) const;
  Clock::time_point DueAt(const LaneKey& key, const Lane& lane) const;

  BatchPolicy policy_;
  // No lane is empty.
  std::map<LaneKey, Lane> lanes_;
  int64_t size_ = 0;
  uint64_t pushed_ = 0;
};

}  // namespace matlane::server

#endif  // MATLANE_SERVER_QUEUE_BATCH_QUEUE_H_
