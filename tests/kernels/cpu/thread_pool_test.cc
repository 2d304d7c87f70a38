#include "kernels/cpu/thread_pool.h"

#include <atomic>
#include <latch>
#include <thread>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "kernels/cpu/launcher.h"

namespace matlane::kernels::cpu {
namespace {

using testing::Each;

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
