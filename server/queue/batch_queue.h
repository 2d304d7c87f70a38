#ifndef MATLANE_SERVER_QUEUE_BATCH_QUEUE_H_
#define MATLANE_SERVER_QUEUE_BATCH_QUEUE_H_

#include <chrono>
#include <cstdint>
#include <map>
#include <set>
#include <vector>

#include "server/queue/job.h"

namespace matlane::server {

// A batch stops growing at any of the first three limits. One job alone may exceed them.
struct BatchPolicy {
  int max_jobs = 1024;
  int64_t max_bytes = 64 << 20;
  Clock::duration max_cost = std::chrono::milliseconds(2);
  // So much work is done by the thread that brings it, if a stream is free: waking a worker would
  // take as long.
  Clock::duration max_inline_cost = {};
  // How long a batch with room left waits for more jobs.
  Clock::duration max_delay = {};
};

// Decides what runs next, and with what. It has no thread, lock or clock of its own.
//
// The most urgent job is the one that has waited longest, where each step of priority counts as
// kPriorityStep of waiting. So a high priority goes first, but cannot starve a low one. Between
// teams, waiting counts only from the end of the team's last batch, so a long backlog earns no more
// turns.
class BatchQueue {
 public:
  static constexpr Clock::duration kPriorityStep = std::chrono::milliseconds(100);

  // A job is short if its cost is within a batch's.
  enum class Eligible { kAll, kShort };

  struct Taken {
    // Empty if nothing is due.
    std::vector<Job*> batch;
    // Jobs found to be past their deadline, or too near it. They have left the queue too.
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
  // Of all queued jobs.
  Clock::duration cost() const { return cost_; }

 private:
  struct MoreUrgent {
    bool operator()(const Job* a, const Job* b) const;
  };
  using Lane = std::set<Job*, MoreUrgent>;
  struct LaneKey {
    // Lanes that agree in these three may share a batch.
    uint32_t batch_key;
    uintptr_t shared;
    bool is_short;
    int team;

    // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 misreads the generated comparison.
    auto operator<=>(const LaneKey&) const = default;
  };

  LaneKey KeyOf(const Job& job) const;
  // The lane's first jobs, and then those of other teams' like lanes, up to the limits.
  std::vector<Job*> BatchFrom(const LaneKey& key, bool& full) const;
  Clock::time_point DueAt(const LaneKey& key, const Lane& lane) const;
  // The head of the lane to run next, or null.
  const Job* Next(Clock::time_point now, Eligible eligible, Clock::time_point& next_due) const;

  BatchPolicy policy_;
  // No lane is empty.
  std::map<LaneKey, Lane> lanes_;
  int64_t size_ = 0;
  Clock::duration cost_ = {};
  uint64_t pushed_ = 0;
  // By team: when its last batch was expected to end.
  std::vector<Clock::time_point> served_until_;
};

}  // namespace matlane::server

#endif  // MATLANE_SERVER_QUEUE_BATCH_QUEUE_H_
