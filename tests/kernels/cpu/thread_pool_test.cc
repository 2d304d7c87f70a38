#include "kernels/cpu/thread_pool.h"

#include <atomic>
#include <latch>
#include <thread>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "kernels/cpu/borrowed_time.h"
#include "kernels/cpu/launcher.h"

namespace matlane::kernels::cpu {
namespace {

using testing::Each;

// The millisecond at which a helper first leaves a piece of 500 ms, or 0 if it never does. Its
// batch and one with pieces of `other_piece` alternate in turns of these lengths.
int FirstRepayment(int own_turn, int other_turn, double other_piece) {
  constexpr int kOwnPiece = 500;
  BorrowedTime borrowed(kOwnPiece);
  for (int now = 0; now < kOwnPiece; ++now) {
    const bool paused = now % (own_turn + other_turn) < other_turn;
    if (borrowed.ShouldRepay(1, paused ? other_piece : kOwnPiece)) return now + 1;
  }
  return 0;
}

TEST(BorrowedTimeTest, AHelperLeavesItsPieceOnlyForABatchThatIsOwedAsMuch) {
  EXPECT_EQ(FirstRepayment(18, 2, 0.5), 1);
  EXPECT_EQ(FirstRepayment(18, 2, 13), 0);
  EXPECT_EQ(FirstRepayment(2, 18, 13), 13);
  EXPECT_THAT(FirstRepayment(10, 10, 30), testing::AllOf(testing::Gt(60), testing::Lt(90)));
  EXPECT_EQ(FirstRepayment(2, 18, 600), 0);
}

TEST(ThreadPoolTest, RunsEachPieceOnceAndPublishesItsWrites) {
  for (int threads : {1, 2, 5}) {
    ThreadPool pool(threads);
    for (int pieces = 0; pieces < 300; ++pieces) {
      std::vector<int> runs(pieces);
      pool.Run(
          pieces, pieces % threads, [&](int64_t piece, int) { ++runs[piece]; }, [] {});
      ASSERT_THAT(runs, Each(1));
    }
  }
}

TEST(ThreadPoolTest, AllThreadsTakePartUnderTheirOwnNumbers) {
  ThreadPool pool(4);
  std::latch all_inside(4);
  std::vector<int> pieces_by_thread(4);
  const auto meet = [&](int64_t, int thread) {
    ++pieces_by_thread[thread];
    all_inside.arrive_and_wait();
  };
  pool.Run(4, 3, meet, [] {});
  EXPECT_THAT(pieces_by_thread, Each(1));
}

TEST(ThreadPoolTest, TheWaitingCallerCanRunAnotherLoop) {
  ThreadPool pool(2);
  std::latch both_inside(2);
  std::latch inner_done(1);
  const auto hold_the_helper = [&](int64_t, int thread) {
    both_inside.arrive_and_wait();
    if (thread != 0) inner_done.wait();
  };
  std::vector<int> inner_runs(10);
  pool.Run(2, 1, hold_the_helper, [&] {
    if (inner_runs[0] > 0) return;
    pool.Run(
        10, 1, [&](int64_t piece, int) { ++inner_runs[piece]; }, [] {});
    inner_done.count_down();
  });
  EXPECT_THAT(inner_runs, Each(1));
}

TEST(ThreadPoolTest, HelpersJoinAnInnerLoopAndTheOuterOneStillEnds) {
  ThreadPool pool(2);
  std::latch both_outside(2);
  std::latch both_inside(2);
  std::vector<int> runs(100);
  std::vector<int> pieces_by_thread(2);
  const auto outer = [&](int64_t piece, int thread) {
    ++runs[piece];
    if (++pieces_by_thread[thread] > 1) return;
    both_outside.arrive_and_wait();
    if (thread == 0)
      pool.Run(
          2, 1, [&](int64_t, int) { both_inside.arrive_and_wait(); }, [] {});
  };
  pool.Run(100, 1, outer, [] {});
  EXPECT_THAT(runs, Each(1));
}

TEST(ThreadPoolTest, HelpersReturnToALoopThatResumesWhileALaterOneIsPaused) {
  ThreadPool pool(2);
  std::latch helper_in_first(1);
  std::latch second_paused(1);
  std::latch helper_back(1);
  std::latch first_done(1);
  std::atomic<bool> resumed = false;
  std::vector<int> second_runs(100);
  std::jthread second_owner;
  const auto second = [&](int64_t piece, int thread) {
    ++second_runs[piece];
    if (thread != 0 || resumed) return;
    second_paused.count_down();
    first_done.wait();
    pool.Resume();
  };
  // The helper stays in its first piece until the owner is back, and must then take another.
  std::vector<int> pieces_by_thread(2);
  const auto first = [&](int64_t, int thread) {
    const int nth = ++pieces_by_thread[thread];
    if (thread == 1 && nth == 1) {
      helper_in_first.count_down();
      resumed.wait(false);
    } else if (thread == 1 && nth == 2) {
      helper_back.count_down();
    } else if (nth == 1) {
      helper_in_first.wait();
      second_owner = std::jthread([&] { pool.Run(100, 1, second, [] {}); });
      second_paused.wait();
      pool.Resume();
      resumed = true;
      resumed.notify_all();
      helper_back.wait();
    }
  };
  pool.Run(100, 1, first, [] {});
  EXPECT_EQ(pieces_by_thread[0] + pieces_by_thread[1], 100);
  first_done.count_down();
  second_owner.join();
  EXPECT_THAT(second_runs, Each(1));
}

class LauncherTest : public testing::Test {
 protected:
  void Run(const std::vector<Job>& jobs) {
    const auto pause = [] {};
    Pacer pacer(pause, std::chrono::hours(1));
    launcher_.Run(jobs, pacer);
  }

  Work work_;
  Launcher launcher_{3};
};

TEST_F(LauncherTest, CoversEveryUnitOfJobsOfAnySizeOnce) {
  std::vector<std::vector<int>> runs(60);
  std::vector<Job> jobs;
  for (int i = 0; i < 60; ++i) {
    runs[i].resize(1 + i * 37 % 101);
    const auto count = [&runs, i](int64_t begin, int64_t end, Worker&) {
      for (int64_t unit = begin; unit < end; ++unit) ++runs[i][unit];
    };
    jobs.push_back({std::ssize(runs[i]), i % 7 == 0 ? 1e5 * i * i : 50.0 * i, count, {&work_}});
  }
  Run(jobs);
  EXPECT_THAT(runs, Each(Each(1)));
}

TEST_F(LauncherTest, TinyLaunchesStayOnTheCallingThread) {
  std::atomic<int> on_caller = 0;
  const std::thread::id caller = std::this_thread::get_id();
  const auto note = [&](int64_t, int64_t, Worker&) {
    on_caller += std::this_thread::get_id() == caller ? 1 : 0;
    std::this_thread::yield();
  };
  Run(std::vector<Job>(20, {1, 1000, note, {&work_}}));
  EXPECT_EQ(on_caller, 20);
}

TEST_F(LauncherTest, HelpersSetALongUnitAsideForShorterOnesAndKeepItsScratch) {
  std::latch all_in_long(3);
  std::latch all_in_short(3);
  std::atomic<int> short_units = 0;
  const auto short_unit = [&](int64_t, int64_t, Worker& worker) {
    worker.Scratch<int64_t>() = -1;
    all_in_short.arrive_and_wait();
    ++short_units;
  };
  const std::thread::id caller = std::this_thread::get_id();
  const auto long_unit = [&](int64_t unit, int64_t, Worker& worker) {
    int64_t& scratch = worker.Scratch<int64_t>() = unit;
    all_in_long.arrive_and_wait();
    if (std::this_thread::get_id() == caller) Run({{3, 3e5, short_unit, {&work_}}});
    while (short_units < 3 && worker.Continue(1 << 20)) std::this_thread::yield();
    EXPECT_EQ(scratch, unit);
  };
  Run({{3, 3e9, long_unit, {&work_}}});
  EXPECT_EQ(short_units, 3);
}

TEST_F(LauncherTest, JobsFromManyCallsRunSideBySide) {
  std::latch all_inside(3);
  std::atomic<int> finished = 0;
  const auto meet = [&](int64_t, int64_t, Worker&) {
    all_inside.arrive_and_wait();
    ++finished;
  };
  Run(std::vector<Job>(3, {1, 1e5, meet, {&work_}}));
  EXPECT_EQ(finished, 3);
}

}  // namespace
}  // namespace matlane::kernels::cpu
