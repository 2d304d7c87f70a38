#ifndef MATLANE_SERVER_QUEUE_BATCH_QUEUE_H_
#define MATLANE_SERVER_QUEUE_BATCH_QUEUE_H_

#include <chrono>
#include <cstdint>
#include <map>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "server/queue/fair_shares.h"
#include "server/queue/job.h"

namespace matlane::server {

// A batch stops growing at any of the first three limits. One job alone may exceed them.
struct BatchPolicy {
  int max_jobs = 1024;
  int64_t max_bytes = 64 << 20;
  // A job is short if its cost is within this. It must be positive.
  Clock::duration max_cost = std::chrono::milliseconds(2);
  // So much work is done by the thread that brings it, if a stream is free: waking a worker would
  // take as long.
  Clock::duration max_inline_cost = {};
  // How long a batch with room left waits for more jobs.
  Clock::duration max_delay = {};
  // The streams below this number start only short jobs, so that long ones that seldom pause cannot
  // hold them all.
  int short_streams = 0;
};

// Decides what runs next, with what, and for how long. It has no thread, lock or clock of its own.
//
// Jobs of one team, one priority and about one length are a flow, and go in order of arrival. Flows
// take turns (see FairShares), for which a running batch is paused. They are charged the time that
// their batches really take: an estimate only sizes batches and picks the flow.
class BatchQueue {
 public:
  // Two long batches do not swap more often, unless the waiting one has the higher priority.
  static constexpr Clock::duration kLeastTurn = std::chrono::milliseconds(10);
  // A paused batch holds a thread, so a team with this many starts no more.
  static constexpr int kMostPausedPerTeam = 32;

  // Jobs that run together. It must stay where it is while paused, and end in Finish.
  class Batch {
   public:
    std::vector<Job*> jobs;
    int stream = 0;
    bool paused = false;

   private:
    friend class BatchQueue;
    struct Share {
      FairShares::Flow* flow;
      int jobs;
    };

    bool cancelled() const;

    // The first is the one whose turn it runs in.
    absl::InlinedVector<Share, 1> shares_;
    uint64_t sequence_ = 0;
    Clock::time_point turn_began_;
    Clock::time_point charged_until_;
    Clock::duration used_ = {};
  };

  struct Taken {
    // A new batch, or one without jobs.
    Batch batch;
    // Or else a batch that is paused no more, or null.
    Batch* resumed = nullptr;
    // Jobs found to be past their deadline, or too near it. They have left the queue too.
    std::vector<Job*> expired;
    // If there is neither batch: when one will be due, unless more jobs arrive.
    Clock::time_point next_due = kNever;
  };

  explicit BatchQueue(BatchPolicy policy) : policy_(policy) {}

  // The job must stay alive and unchanged while it is queued.
  void Push(Job& job, Clock::time_point now);

  // False if the job is not queued.
  bool Remove(Job& job);

  // What a free stream should do: go on with a batch that was paused there, or start the job whose
  // turn it is and the next ones with its key, up to the limits.
  Taken Take(Clock::time_point now, int stream = 0);

  // Charges a running batch, whose jobs must be alive. True if its turn is over, in which case it
  // is paused and its stream is free.
  bool PauseIfTurnIsOver(Batch& batch, Clock::time_point now);

  // Charges a batch that has ended. Its jobs may be gone.
  void Finish(Batch& batch, Clock::time_point now);

  // Leaves the paused batches.
  std::vector<Job*> TakeAll();

  // Jobs that have not started.
  int64_t size() const { return size_; }
  Clock::duration cost() const { return cost_; }

  const std::vector<Batch*>& paused() const { return paused_; }

 private:
  using Flow = FairShares::Flow;

  struct LaneKey {
    // Lanes that agree in the first three may share a batch, and so may those of one program.
    uint32_t batch_key;
    uintptr_t shared;
    bool is_short;
    uint64_t program;
    FairShares::FlowKey flow;

    auto operator<=>(const LaneKey&) const = default;
  };
  struct Lane {
    Flow* flow;
    // By sequence.
    std::map<uint64_t, Job*> jobs;

    Job& head() const { return *jobs.begin()->second; }
  };
  // The head of a lane or a paused batch, or nothing.
  struct Candidate {
    const Flow* flow = nullptr;
    uint64_t sequence = 0;
    const LaneKey* lane = nullptr;
    Batch* paused = nullptr;
  };

  int LengthClass(Clock::duration length) const;
  LaneKey KeyOf(const Job& job) const;
  Clock::duration MostCost(const LaneKey& key) const;
  // The lane's first jobs, and then those of other flows' like lanes, up to the limits.
  std::vector<Job*> BatchFrom(const LaneKey& key, Clock::time_point now, bool& full) const;
  Clock::time_point DueAt(const LaneKey& key, const Lane& lane, Clock::time_point now) const;
  bool MayStart(const LaneKey& key, int stream) const;
  Candidate Next(Clock::time_point now, int stream, Clock::time_point& next_due) const;
  void Add(Job& job, Batch& batch);
  void Charge(Batch& batch, Clock::time_point now);
  void ReclassifyIfOverrun(Batch& batch);

  BatchPolicy policy_;
  FairShares shares_;
  // No lane is empty.
  std::map<LaneKey, Lane> lanes_;
  std::vector<Batch*> paused_;
  int64_t size_ = 0;
  Clock::duration cost_ = {};
  uint64_t pushed_ = 0;
};

}  // namespace matlane::server

#endif  // MATLANE_SERVER_QUEUE_BATCH_QUEUE_H_
