// Who gets a device's time, simulated under a fake clock.

#include <algorithm>
#include <deque>

#include "gtest/gtest.h"
#include "server/queue/batch_queue.h"

namespace matlane::server {
namespace {

using namespace std::chrono_literals;

// A caller that keeps so many calls in flight.
struct Load {
  int team = 0;
  int priority = 0;
  Clock::duration length = {};
  int in_flight = 1;
  // Zero for an estimate that is right.
  Clock::duration estimate = {};

  Clock::duration served = {};
  Clock::duration worst_latency = {};
  int finished = 0;
};

// One stream, whose batches are of one job and offer to pause every 2 ms.
class FairnessTest : public testing::Test {
 protected:
  static constexpr Clock::duration kSlice = 2ms;

  struct Call : Job {
    Load* load = nullptr;
    Clock::duration left = {};
  };

  Load& Add(const Load& settings) {
    Load& load = loads_.emplace_back(settings);
    for (int i = 0; i < load.in_flight; ++i) Send(load);
    return load;
  }

  void Cancel(Load& load) {
    for (Call& call : calls_) {
      if (call.load != &load) continue;
      call.cancelled = true;
      queue_.Remove(call);
    }
  }

  void RunFor(Clock::duration time) {
    for (const Clock::time_point end = now_ + time; now_ < end;) {
      if (running_ == nullptr) {
        BatchQueue::Taken taken = queue_.Take(now_);
        running_ = taken.resumed != nullptr ? taken.resumed
                                            : &batches_.emplace_back(std::move(taken.batch));
      }
      RunSlice();
      most_paused_ = std::max(most_paused_, std::ssize(queue_.paused()));
    }
  }

  static double Share(const Load& load, Clock::duration of) {
    return Seconds(load.served) / Seconds(of);
  }

  BatchQueue queue_{{.max_jobs = 1}};
  int64_t most_paused_ = 0;

 private:
  void Send(Load& load) {
    Call& call = calls_.emplace_back();
    call.team = load.team;
    call.priority = load.priority;
    call.cost = load.estimate > 0s ? load.estimate : load.length;
    call.load = &load;
    call.left = load.length;
    queue_.Push(call, now_);
  }

  void RunSlice() {
    Call& call = static_cast<Call&>(*running_->jobs.at(0));
    Load& load = *call.load;
    const Clock::duration slice = call.cancelled ? 0ms : std::min(call.left, kSlice);
    now_ += slice;
    call.left -= slice;
    load.served += slice;
    if (call.left > 0s && !call.cancelled) {
      if (queue_.PauseIfTurnIsOver(*running_, now_)) running_ = nullptr;
      return;
    }
    queue_.Finish(*std::exchange(running_, nullptr), now_);
    if (call.cancelled) return;
    ++load.finished;
    load.worst_latency = std::max(load.worst_latency, now_ - call.queued_at);
    Send(load);
  }

  Clock::time_point now_;
  std::deque<Load> loads_;
  std::deque<Call> calls_;
  std::deque<BatchQueue::Batch> batches_;
  BatchQueue::Batch* running_ = nullptr;
};

TEST_F(FairnessTest, ATeamThatCancelsAHugeCallIsChargedOnlyWhatItUsed) {
  Load& huge = Add({.team = 0, .length = 1h});
  Add({.team = 1, .length = 20ms, .in_flight = 6});
  RunFor(300ms);
  Cancel(huge);
  const Load& after = Add({.team = 0, .length = 20ms});
  RunFor(2s);
  EXPECT_LE(after.worst_latency, 60ms);
  EXPECT_NEAR(after.finished, 50, 2);
}

TEST_F(FairnessTest, UrgentCallsOfAnyLengthPassALongOneOfAnyTeam) {
  const Load& program = Add({.team = 0, .priority = -10, .length = 1h});
  RunFor(1s);
  for (const int team : {0, 1}) {
    for (const Clock::duration length : {1ms, 3ms, 30ms, 100ms}) {
      const Clock::duration served_before = program.served;
      Load& urgent = Add({.team = team, .priority = 10, .length = length});
      RunFor(1s);
      EXPECT_LE(urgent.worst_latency, length + 2 * kSlice);
      EXPECT_GE(urgent.finished, 900ms / length);
      EXPECT_GE(program.served - served_before, 10ms) << "it starves";
      Cancel(urgent);
      RunFor(10ms);
    }
  }
}

TEST_F(FairnessTest, AnUrgentCallPassesAnOldBacklog) {
  Add({.length = 5ms, .in_flight = 5000});
  RunFor(10s);
  const Load& urgent = Add({.priority = 10, .length = 5ms});
  RunFor(1s);
  EXPECT_GT(urgent.finished, 170);
  EXPECT_LE(urgent.worst_latency, 5ms + 2 * kSlice);
}

TEST_F(FairnessTest, TeamsGetEqualTimeWhateverTheirCallsAndEstimates) {
  const Load* loads[] = {&Add({.team = 0, .length = 1h}),
                         &Add({.team = 1, .length = 500us, .in_flight = 1000}),
                         &Add({.team = 2, .length = 20ms, .estimate = 1h}),
                         &Add({.team = 3, .length = 90ms, .in_flight = 9, .estimate = 1ms})};
  RunFor(10s);
  for (const Load* load : loads) EXPECT_NEAR(Share(*load, 10s), 0.25, 0.02) << load->team;
}

TEST_F(FairnessTest, ATeamGainsNothingByManyKindsOfCall) {
  for (const int priority : {0, -1, -2}) {
    for (const Clock::duration length : {1ms, 30ms, 900ms}) {
      Add({.team = 0, .priority = priority, .length = length});
    }
  }
  const Load& other = Add({.team = 1, .length = 1h});
  RunFor(20s);
  EXPECT_NEAR(Share(other, 20s), 0.5, 0.02);
}

TEST_F(FairnessTest, EachStepOfPriorityIsWorthAQuarterMoreTime) {
  const Load& high = Add({.team = 0, .priority = 1, .length = 1h});
  const Load& low = Add({.team = 1, .length = 1h});
  RunFor(10s);
  EXPECT_NEAR(Share(high, low.served), 1.25, 0.01);
}

TEST_F(FairnessTest, AnIdleTeamSavesUpNothing) {
  const Load& steady = Add({.team = 0, .length = 20ms});
  RunFor(1min);
  Add({.team = 1, .length = 1h});
  RunFor(1s);
  EXPECT_LE(steady.worst_latency, 60ms);
}

TEST_F(FairnessTest, LikeCallsGoInOrderButAShorterOneTakesTurnsWithThem) {
  const Load& like = Add({.length = 1s, .in_flight = 48});
  RunFor(3s);
  EXPECT_EQ(like.finished, 3);
  EXPECT_EQ(most_paused_, 0);
  const Load& shorter = Add({.length = 30ms});
  RunFor(3s);
  EXPECT_GT(shorter.finished, 40);
  EXPECT_LE(shorter.worst_latency, 70ms);
}

TEST_F(FairnessTest, ACallThatOverrunsItsEstimateHoldsUpNoOther) {
  Add({.length = 1h, .estimate = 1ms});
  const Load& honest = Add({.length = 1ms});
  RunFor(1s);
  EXPECT_GT(honest.finished, 400);
  EXPECT_LE(honest.worst_latency, 20ms);
}

TEST_F(FairnessTest, ATeamHasOnlySoManyCallsPausedAndCancelledOnesGoFirst) {
  std::vector<Load*> loads;
  for (int priority = -10; priority <= 10; ++priority) {
    loads.push_back(&Add({.priority = priority, .length = 1h, .in_flight = 9, .estimate = 1ms}));
  }
  const Load& other = Add({.team = 1, .priority = 10, .length = 30ms});
  RunFor(10s);
  EXPECT_GE(most_paused_, BatchQueue::kMostPausedPerTeam);
  // Its running call may pause too, and so may the other team's.
  EXPECT_LE(most_paused_, BatchQueue::kMostPausedPerTeam + 2);
  EXPECT_GT(Share(other, 10s), 0.4);
  for (Load* load : loads) Cancel(*load);
  RunFor(2 * kSlice);
  EXPECT_EQ(queue_.paused().size(), 0);
}

}  // namespace
}  // namespace matlane::server
