#include "base/spare_threads.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <atomic>
#include <chrono>
#include <thread>
#include <vector>

namespace matlane {
namespace {

using std::chrono_literals::operator""us;

class SpareThreadsTest : public testing::Test {
 protected:
  ~SpareThreadsTest() override { SetThreadLimit(1); }

  // The most pieces that ran at once. Each must run once, and be over when its round is.
  static int MostAtOnce() {
    std::vector<int> runs(200);
    std::atomic<int> running = 0;
    std::atomic<int> most = 0;
    for (int64_t next = 0; next < std::ssize(runs);) {
      next = RunWithSpareThreads(next, std::ssize(runs), 10, [&](int64_t piece) {
        const int now = ++running;
        for (int seen = most; seen < now && !most.compare_exchange_weak(seen, now);) {
        }
        std::this_thread::sleep_for(200us);
        ++runs[piece];
        --running;
      });
      EXPECT_EQ(running, 0);
    }
    EXPECT_THAT(runs, testing::Each(1));
    return most;
  }
};

TEST_F(SpareThreadsTest, LendsUpToTheLimit) {
  SetThreadLimit(1);
  EXPECT_EQ(MostAtOnce(), 1);
  SetThreadLimit(3);
  EXPECT_THAT(MostAtOnce(), testing::AnyOf(2, 3));
}

TEST_F(SpareThreadsTest, LendsNoneWhileTheyAreBusy) {
  SetThreadLimit(3);
  const BusyThreads kernels(3);
  EXPECT_EQ(MostAtOnce(), 1);
}

TEST_F(SpareThreadsTest, EndsARoundAfterTheCallersOwnPieces) {
  SetThreadLimit(1);
  EXPECT_EQ(RunWithSpareThreads(5, 100, 3, [](int64_t) {}), 8);
}

}  // namespace
}  // namespace matlane
