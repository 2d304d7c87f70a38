// The queue under a fake clock, then its workers, the host threads, the budget and the executor.

#include <deque>
#include <future>
#include <latch>
#include <thread>

#include "base/executor.h"
#include "base/status.h"
#include "server/queue/dispatcher.h"
#include "server/queue/host_work.h"
#include "server/queue/memory_budget.h"
#include "server/queue/turnstile.h"
#include "tests/support/status_matchers.h"

namespace matlane::server {
namespace {

using std::chrono::milliseconds;
using testing::ElementsAre;
using testing::IsEmpty;

class BatchQueueTest : public testing::Test {
 protected:
  Job* Push(uint32_t key, int cost_ms = 0, int priority = 0, int64_t bytes = 0) {
    Job& job = jobs_.emplace_back();
    job.batch_key = key;
    job.cost = milliseconds(cost_ms);
    job.priority = priority;
    job.bytes = bytes;
    queue_.Push(job, now_);
    return &job;
  }

  // Runs the next batch in no time.
  std::vector<Job*> Take() {
    BatchQueue::Taken taken = queue_.Take(now_);
    queue_.Finish(taken.batch, now_);
    return taken.batch.jobs;
  }

  std::deque<Job> jobs_;
  Clock::time_point now_ = Clock::time_point() + std::chrono::hours(1);
  BatchQueue queue_{{.max_jobs = 3, .max_bytes = 100, .max_cost = milliseconds(10)}};
};

TEST_F(BatchQueueTest, ALoneJobIsDueAtOnce) {
  Job* job = Push(1);
  EXPECT_THAT(Take(), ElementsAre(job));
  EXPECT_THAT(Take(), IsEmpty());
  EXPECT_EQ(queue_.Take(now_).next_due, kNever);
}

TEST_F(BatchQueueTest, TheOldestJobTakesOthersWithItsKey) {
  Job* jobs[] = {Push(2), Push(1), Push(2), Push(1)};
  EXPECT_THAT(Take(), ElementsAre(jobs[0], jobs[2]));
  EXPECT_EQ(queue_.size(), 2);
  EXPECT_THAT(Take(), ElementsAre(jobs[1], jobs[3]));
}

TEST_F(BatchQueueTest, BatchesStopAtEachLimit) {
  for (int i = 0; i < 4; ++i) Push(1);
  for (int i = 0; i < 3; ++i) Push(2, /*cost_ms=*/4);
  for (int64_t bytes : {60, 40, 500}) Push(3, 0, 0, bytes);
  for (size_t size : {3, 1, 2, 1, 2, 1}) EXPECT_EQ(Take().size(), size);
}

TEST_F(BatchQueueTest, AHigherPriorityGoesFirstHoweverLongTheOthersHaveWaited) {
  Job* low = Push(1);
  now_ += std::chrono::minutes(1);
  Job* high = Push(2, 0, /*priority=*/1);
  Job* highest = Push(3, 0, /*priority=*/2);
  for (Job* next : {highest, high, low}) EXPECT_THAT(Take(), ElementsAre(next));
}

TEST_F(BatchQueueTest, AStreamThatIsKeptForShortJobsStartsNoOther) {
  queue_ = BatchQueue({.max_cost = milliseconds(10), .short_streams = 1});
  Job* slow = Push(1, /*cost_ms=*/11);
  Job* quick = Push(1);
  EXPECT_THAT(Take(), ElementsAre(quick));
  EXPECT_THAT(Take(), IsEmpty());
  EXPECT_THAT(queue_.Take(now_, /*stream=*/1).batch.jobs, ElementsAre(slow));
}

TEST_F(BatchQueueTest, ExpiredAndRemovedJobsNeverRun) {
  Job* expired = Push(1);
  expired->deadline = now_;
  Job* removed = Push(2);
  Job* live = Push(2);
  EXPECT_TRUE(queue_.Remove(*removed));
  EXPECT_FALSE(queue_.Remove(*removed));
  const BatchQueue::Taken taken = queue_.Take(now_);
  EXPECT_THAT(taken.expired, ElementsAre(expired));
  EXPECT_THAT(taken.batch.jobs, ElementsAre(live));
  EXPECT_FALSE(queue_.Remove(*live));
}

TEST_F(BatchQueueTest, AJobThatIsNearlyOutOfTimeGivesWayOnlyToABacklog) {
  Job* jobs[] = {Push(1, /*cost_ms=*/50), Push(1, 50), Push(1, 50)};
  now_ += milliseconds(1000);
  jobs[0]->deadline = jobs[2]->deadline = now_ + milliseconds(10);
  const BatchQueue::Taken taken = queue_.Take(now_);
  EXPECT_THAT(taken.expired, ElementsAre(jobs[0]));
  EXPECT_THAT(taken.batch.jobs, ElementsAre(jobs[1]));
  EXPECT_THAT(Take(), ElementsAre(jobs[2]));
}

TEST_F(BatchQueueTest, WithADelayABatchWaitsUntilItIsFullOrDue) {
  queue_ = BatchQueue({.max_jobs = 2, .max_delay = milliseconds(5)});
  Job* waiting = Push(1);
  EXPECT_EQ(queue_.Take(now_).next_due, now_ + milliseconds(5));
  Job* full[] = {Push(2), Push(2)};
  EXPECT_THAT(Take(), ElementsAre(full[0], full[1]));
  now_ += milliseconds(4);
  EXPECT_THAT(Take(), IsEmpty());
  now_ += milliseconds(1);
  EXPECT_THAT(Take(), ElementsAre(waiting));
}

TEST_F(BatchQueueTest, ASharedOperandIsPaidForOnceInABatch) {
  queue_ = BatchQueue({.max_cost = milliseconds(1)});
  const int weights[2] = {};
  for (int i = 0; i < 120; ++i) {
    Job& job = jobs_.emplace_back();
    job.cost = milliseconds(1);
    job.shared = &weights[i % 2];
    job.shared_cost = milliseconds(4);
    queue_.Push(job, now_);
  }
  for (const size_t size : {50, 50, 10, 10}) {
    const std::vector<Job*> batch = Take();
    EXPECT_EQ(batch.size(), size);
    for (const Job* job : batch) EXPECT_EQ(job->shared, batch[0]->shared);
  }
  EXPECT_EQ(queue_.cost(), milliseconds(0));
}

class ProgramQueueTest : public BatchQueueTest {
 protected:
  ProgramQueueTest() { queue_ = BatchQueue({}); }

  Job& PushRun(uint64_t program, const int* weights, milliseconds cost,
               Clock::time_point deadline = kNever) {
    Job& job = jobs_.emplace_back();
    job.program = program;
    job.shared = weights;
    job.shared_cost = milliseconds(2);
    job.cost = cost;
    job.deadline = deadline;
    queue_.Push(job, now_);
    return job;
  }

  const int weights_[2] = {};
};

TEST_F(ProgramQueueTest, LongRunsBatchUntilTheirWeightsHardlyCountWhateverTheirLengths) {
  for (int i = 0; i < 6; ++i) PushRun(1, weights_, milliseconds(1));
  for (int i = 0; i < 3; ++i) PushRun(1, weights_, milliseconds(12));
  EXPECT_EQ(Take().size(), 8);
}

TEST_F(ProgramQueueTest, RunsBatchIfTheyShareTheirProgramOrTheirWeights) {
  Job* jobs[] = {
      &PushRun(1, &weights_[0], milliseconds(1)), &PushRun(2, &weights_[1], milliseconds(1)),
      &PushRun(2, &weights_[0], milliseconds(1)), &PushRun(1, &weights_[1], milliseconds(1))};
  EXPECT_THAT(Take(), ElementsAre(jobs[0], jobs[2], jobs[3]));
}

TEST_F(ProgramQueueTest, ABatchDoesNotGrowPastAMembersDeadline) {
  PushRun(1, weights_, milliseconds(2), now_ + milliseconds(20));
  for (int i = 0; i < 10; ++i) PushRun(1, weights_, milliseconds(2));
  EXPECT_EQ(Take().size(), 4);
  EXPECT_EQ(Take().size(), 7);
}

TEST_F(BatchQueueTest, TeamsAndPrioritiesShareBatches) {
  for (const int i : {1, 0, 2}) {
    Job& job = jobs_.emplace_back();
    job.team = job.priority = i;
    queue_.Push(job, now_);
  }
  EXPECT_EQ(Take().size(), 3);
}

// Counts each job's outcomes, by the index in its `bytes`.
class CountingRunner : public Dispatcher::Runner {
 public:
  explicit CountingRunner(int jobs) : outcomes(jobs), all_done(jobs) {}
  void Run(int /*stream*/, std::span<Job* const> batch, Pause pause) override {
    for (Job* job : batch) {
      // A long job ends only once a short one has passed it.
      while (job->cost > std::chrono::seconds(1) && !passed) pause();
      passed = true;
      Drop(*job, absl::OkStatus());
    }
  }
  void Drop(Job& job, const absl::Status& /*reason*/) override {
    ++outcomes[job.bytes];
    all_done.count_down();
  }

  std::vector<std::atomic<int>> outcomes;
  std::latch all_done;
  std::atomic<bool> passed = false;
};

TEST(DispatcherTest, EveryJobHasOneOutcomeUnderRacingCancellationAndClosing) {
  constexpr int kJobs = 4000;
  std::vector<Job> jobs(kJobs);
  CountingRunner runner(kJobs);
  Dispatcher dispatcher({.max_jobs = 4, .max_inline_cost = milliseconds(1)}, 3, runner);
  const std::jthread canceller([&] {
    for (int i = 0; i < kJobs; i += 3) dispatcher.Cancel(jobs[i]);
  });
  for (int i = 0; i < kJobs; ++i) {
    jobs[i].bytes = i;
    jobs[i].batch_key = i % 5;
    jobs[i].cost = milliseconds(i % 4 / 3);
    if (i % 7 == 0) jobs[i].deadline = {};
    if (i == kJobs - 100) dispatcher.Close(absl::UnavailableError("closed"));
    dispatcher.Submit(jobs[i]);
  }
  runner.all_done.wait();
  for (const auto& count : runner.outcomes) ASSERT_EQ(count, 1);
  EXPECT_EQ(dispatcher.depth(), 0);
}

TEST(DispatcherTest, AShortJobPassesALongOneOnTheSameStream) {
  std::vector<Job> jobs(2);
  jobs[0].cost = std::chrono::minutes(1);
  jobs[1].bytes = 1;
  CountingRunner runner(2);
  Dispatcher dispatcher({}, 1, runner);
  for (Job& job : jobs) dispatcher.Submit(job);
  runner.all_done.wait();
  for (const auto& count : runner.outcomes) EXPECT_EQ(count, 1);
}

TEST(DispatcherTest, ItHasAdvancedUnlessABatchIsStuck) {
  struct Stuck : Dispatcher::Runner {
    void Run(int /*stream*/, std::span<Job* const> /*batch*/, Pause /*pause*/) override {
      running.count_down();
      released.wait();
    }
    void Drop(Job& /*job*/, const absl::Status& /*reason*/) override {}

    std::latch running{1};
    std::latch released{1};
  } runner;
  Job job;
  Dispatcher dispatcher({}, 1, runner);
  EXPECT_TRUE(dispatcher.Advanced());
  dispatcher.Submit(job);
  runner.running.wait();
  EXPECT_TRUE(dispatcher.Advanced());
  EXPECT_FALSE(dispatcher.Advanced());
  runner.released.count_down();
  dispatcher.Stop();
  EXPECT_TRUE(dispatcher.Advanced());
}

class HostWorkTest : public testing::Test {
 protected:
  ~HostWorkTest() override { released_ = true; }

  // Occupies the thread for long tasks until the test ends, with `backlog` more tasks behind.
  void Occupy(int backlog, bool pauses) {
    for (int i = 0; i <= backlog; ++i) {
      host_.Post({.team = 0, .seconds = &seconds_[0]}, std::chrono::seconds(1),
                 [=, this](Pause pause) {
                   for (++begun_; !released_; std::this_thread::yield()) {
                     if (pauses) pause();
                   }
                 });
    }
    while (begun_ == 0) std::this_thread::yield();
  }

  // Gives the queue's depth as the task saw it.
  int64_t RunTask(int team, int priority, Clock::duration cost) {
    std::packaged_task<int64_t(Pause)> task([this](Pause) { return host_.depth(); });
    std::future<int64_t> depth = task.get_future();
    const auto shared = std::make_shared<decltype(task)>(std::move(task));
    host_.Post({team, priority, &seconds_[team]}, cost,
               [shared](Pause pause) { (*shared)(pause); });
    return depth.get();
  }

  std::atomic<double> seconds_[2] = {};
  std::atomic<int> begun_ = 0;
  std::atomic<bool> released_ = false;
  HostWork host_{1};
};

TEST_F(HostWorkTest, LongTasksPauseForAnotherTeamOrPriorityAndCountInTheDepth) {
  Occupy(31, /*pauses=*/true);
  EXPECT_EQ(RunTask(1, 0, std::chrono::seconds(1)), 32);
  EXPECT_EQ(RunTask(0, 1, std::chrono::seconds(1)), 32);
  released_ = true;
  host_.Stop();
  EXPECT_EQ(begun_, 32);
  EXPECT_GT(seconds_[1], 0);
}

TEST_F(HostWorkTest, AShortTaskPassesLongOnesThatNeverPause) {
  Occupy(31, /*pauses=*/false);
  for (const int team : {0, 1}) EXPECT_EQ(RunTask(team, 0, milliseconds(1)), 31);
}

// Lower bounds only: a busy machine makes a rest longer.
TEST_F(HostWorkTest, ALongTaskRestsWhileTheDeviceServesAHigherPriorityOnItsCores) {
  host_.ShareCoresWith(10);
  std::promise<Clock::duration> rested;
  host_.Post({.seconds = &seconds_[0]}, std::chrono::seconds(1), [&](Pause pause) {
    std::this_thread::sleep_for(milliseconds(5));
    const Clock::time_point began = Clock::now();
    pause();
    rested.set_value(Clock::now() - began);
  });
  EXPECT_GE(rested.get_future().get(), 8 * milliseconds(5));
}

TEST_F(HostWorkTest, ARestEndsWithItsCauseAndLetsOtherTasksRun) {
  // A task that owed this rival its share would rest for years.
  constexpr int kRival = 150;
  HostWork::Slot slot;
  const auto run = [&](Clock::duration cost, const std::function<void()>& meanwhile,
                       int known_priority = 0) {
    host_.ShareCoresWith(kRival);
    const auto ended = std::make_shared<std::promise<void>>();
    std::atomic<bool> begun = false;
    host_.Post(slot, {.seconds = &seconds_[0]}, cost, [&, ended](Pause pause) {
      slot.set_priority(known_priority);
      begun = true;
      pause();
      ended->set_value();
    });
    while (!begun) std::this_thread::yield();
    meanwhile();
    return ended->get_future().wait_for(std::chrono::minutes(1)) == std::future_status::ready;
  };
  const std::chrono::seconds long_cost(1);
  const auto nothing = [] {};
  EXPECT_TRUE(run(milliseconds(1), nothing));
  EXPECT_TRUE(run(long_cost, nothing, kRival));
  EXPECT_TRUE(run(long_cost, [&] { host_.ShareCoresWith(0); }));
  EXPECT_TRUE(run(long_cost, [&] {
    EXPECT_EQ(RunTask(1, 10, long_cost), 1);
    host_.StopSharingCores();
  }));
  EXPECT_TRUE(run(long_cost, [&] { host_.Cancel(slot); }));
}

TEST_F(HostWorkTest, ACancelledTaskRunsAtOnce) {
  Occupy(0, /*pauses=*/false);
  HostWork::Slot slot;
  int runs = 0;
  const auto post = [&] {
    host_.Post(slot, {.seconds = &seconds_[0]}, std::chrono::seconds(1), [&](Pause) { ++runs; });
  };
  post();
  EXPECT_EQ(runs, 0);
  host_.Cancel(slot);
  EXPECT_EQ(runs, 1);
  post();
  EXPECT_EQ(runs, 2);
}

TEST(MemoryBudgetTest, ReservationsGrowShrinkAndReturn) {
  MemoryBudget budget(100);
  MemoryBudget::Reservation first(budget);
  EXPECT_THAT(first.Resize(101),
              IsExhausted("needs 101 B of memory, but the server's limit is 100 B"));
  EXPECT_OK(first.Resize(60));
  {
    MemoryBudget::Reservation second(budget);
    EXPECT_OK(second.Resize(40));
    EXPECT_THAT(second.Resize(41), IsExhausted("other calls hold 60 B"));
    EXPECT_EQ(budget.in_use(), 100);
    first.ShrinkTo(10);
    first.ShrinkTo(20);
    EXPECT_OK(second.Resize(90));
  }
  EXPECT_EQ(budget.in_use(), 10);
}

TEST(MemoryBudgetTest, AQuotaIsPartOfTheBudget) {
  MemoryBudget budget(100);
  MemoryBudget quota(50, &budget, "the team's", "quota");
  MemoryBudget::Reservation outside(budget);
  MemoryBudget::Reservation inside(quota);
  EXPECT_THAT(inside.Resize(51), IsExhausted("the team's limit is 50 B (quota)"));
  EXPECT_FALSE(IsTemporary(inside.Resize(51)));
  EXPECT_OK(outside.Resize(70));
  EXPECT_TRUE(IsTemporary(inside.Resize(40)));
  EXPECT_EQ(quota.in_use(), 0);
  EXPECT_OK(inside.Resize(30));
  EXPECT_EQ(budget.in_use(), 100);
}

TEST(MemoryBudgetTest, ARefusalIsTemporaryOnlyIfOtherCallsCauseIt) {
  MemoryBudget budget(100);
  MemoryBudget quota(90, &budget, "the team's", "quota");
  MemoryBudget::Reservation kept(budget, MemoryBudget::Term::kLasting);
  MemoryBudget::Reservation operand(quota);
  MemoryBudget::Reservation other(budget);
  MemoryBudget::Reservation call(quota);
  ASSERT_OK(kept.Resize(30));
  ASSERT_OK(operand.Resize(20));
  ASSERT_OK(other.Resize(10));
  call.AlsoHolds(20);
  EXPECT_THAT(call.Resize(50), IsExhausted("needs 70 B of memory, but other calls hold 40 B"));
  EXPECT_TRUE(IsTemporary(call.Resize(50)));
  for (const auto& [bytes, message] :
       {std::pair(51, "resident tensors hold 30 B of the server's 100 B (--memory-limit)"),
        std::pair(81, "needs 101 B of memory, but the server's limit is 100 B (--memory-limit)")}) {
    EXPECT_THAT(call.Resize(bytes), IsExhausted(message));
    EXPECT_FALSE(IsTemporary(call.Resize(bytes)));
  }
  kept.ShrinkTo(29);
  EXPECT_TRUE(IsTemporary(call.Resize(51)));
  other.ShrinkTo(0);
  EXPECT_OK(call.Resize(51));
}

TEST(MemoryBudgetTest, HeadroomMustBeFreeButIsNotTaken) {
  MemoryBudget budget(100);
  MemoryBudget::Reservation first(budget);
  MemoryBudget::Reservation second(budget);
  EXPECT_OK(first.Resize(40, /*headroom=*/40));
  EXPECT_EQ(budget.in_use(), 40);
  EXPECT_TRUE(IsTemporary(second.Resize(40, 40)));
  EXPECT_OK(first.Resize(80));
}

TEST(MemoryBudgetTest, WhatCanBeSparedGoesBeforeAnyoneIsRefused) {
  MemoryBudget budget(100);
  MemoryBudget quota(100, &budget);
  MemoryBudget::Reservation spare(budget, MemoryBudget::Term::kLasting);
  budget.set_reclaimer([&](const MemoryBudget& full) {
    EXPECT_EQ(&full, &budget);
    spare.ShrinkTo(spare.bytes() - 10);
    return true;
  });
  ASSERT_OK(spare.Resize(80));
  MemoryBudget::Reservation call(quota);
  EXPECT_THAT(call.Resize(101), IsExhausted("limit is 100 B"));
  EXPECT_EQ(spare.bytes(), 80);
  EXPECT_OK(call.Resize(45));
  EXPECT_EQ(spare.bytes(), 50);
}

TEST(TurnstileTest, TurnsPassInOrderToJobsThatStillWait) {
  std::vector<Job> jobs(4);
  Turnstile turnstile;
  EXPECT_TRUE(turnstile.Enter(jobs[0], 1));
  for (int i : {1, 2, 3}) EXPECT_FALSE(turnstile.Enter(jobs[i], 1));
  EXPECT_FALSE(turnstile.GiveUp(jobs[0]));
  EXPECT_TRUE(turnstile.GiveUp(jobs[1]));
  EXPECT_EQ(turnstile.Leave(), &jobs[2]);
  EXPECT_EQ(turnstile.Leave(), &jobs[3]);
  EXPECT_EQ(turnstile.Leave(), nullptr);
  EXPECT_TRUE(turnstile.Enter(jobs[0], 1));
}

TEST(ExecutorTest, RunsEveryTaskBeforeItIsDestroyed) {
  std::atomic<int> ran = 0;
  {
    Executor executor(2);
    for (int i = 0; i < 100; ++i) executor.Post([&] { ++ran; });
  }
  EXPECT_EQ(ran, 100);
}

}  // namespace
}  // namespace matlane::server
