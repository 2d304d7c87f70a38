// The load generator's counting and checking. A time is only ever held to a bound that a sleep
// guarantees.

#include <gmock/gmock.h>

#include <atomic>
#include <cmath>
#include <thread>

#include "client/cli/load/workload.h"
#include "tests/support/tensors.h"

namespace matlane::load {
namespace {

using namespace std::chrono_literals;

TEST(LatenciesTest, QuantilesAreWithinTheirResolution) {
  Latencies latencies;
  for (int i = 100; i >= 1; --i) latencies.Add(i * 1ms);
  EXPECT_NEAR(latencies.Quantile(0.5) / 50ms, 1, 0.004);
  EXPECT_NEAR(latencies.Quantile(0.99) / 99ms, 1, 0.004);
}

TEST(DriverTest, EveryCallIsCountedOnceUnderItsCode) {
  std::atomic<int64_t> calls;
  const BlockingCall call = [&](int64_t n) -> Outcome {
    ++calls;
    return n % 2 == 0 ? Outcome(3) : absl::NotFoundError("odd");
  };
  const StartCall start = [&](int64_t n, const Done& done) { done(call(n)); };
  const auto check = [&](Report report) {
    const int64_t made = calls.exchange(0);
    EXPECT_EQ(report.succeeded, (made + 1) / 2);
    EXPECT_EQ(report.failures[absl::StatusCode::kNotFound].count, made / 2);
    EXPECT_EQ(report.mean_batch_size(), 3);
  };
  check(RunThreads(4, 20ms, call));
  check(RunClosedLoop(4, 20ms, start));
  check(RunOpenLoop(1e4, 4, 20ms, start));
}

TEST(DriverTest, AClosedLoopKeepsToItsCallersAndAwaitsThem) {
  std::atomic<int> under_way = 0;
  std::vector<std::jthread> answerers;
  const Report report = RunClosedLoop(3, 30ms, [&](int64_t, const Done& done) {
    EXPECT_LE(++under_way, 3);
    answerers.emplace_back([&, done] {
      std::this_thread::sleep_for(5ms);
      --under_way;
      done(1);
    });
  });
  EXPECT_EQ(report.succeeded, answerers.size());
}

TEST(DriverTest, AnOpenLoopCountsTheTimeThatCallsWereHeldBack) {
  // Calls are due every microsecond. The first takes 10 ms to start, and the rest no time at all.
  const Report report = RunOpenLoop(1e6, 1, 100ms, [](int64_t n, const Done& done) {
    if (n == 0) std::this_thread::sleep_for(10ms);
    done(n < 1000 ? Outcome(1) : absl::CancelledError());
  });
  EXPECT_GE(report.latencies.Quantile(0.01), 8ms);
  EXPECT_NEAR(report.succeeded + report.failed() + report.unsent, 100'000, 2000);
}

TEST(WorkloadTest, OnlyTheRightResultPasses) {
  const Product product = {.m = 1, .n = 8, .k = 64};
  const Workload exact = Workload::Create(product).value();
  const Workload rounded = Workload::Create(product, *exact.b().dense()).value();
  const auto check = [](const Workload& workload, double error) {
    Numbers values = ValuesOf(workload.expected(5));
    values.back() += error;
    return workload.Check(5, Reply{.results = {Dense({1, 8}, values)}}).status().code();
  };
  EXPECT_EQ(check(exact, 0), absl::StatusCode::kOk);
  EXPECT_EQ(check(exact, 1e-4), absl::StatusCode::kDataLoss);
  EXPECT_EQ(check(rounded, 1e-4), absl::StatusCode::kOk);
  EXPECT_EQ(check(rounded, 1e-2), absl::StatusCode::kDataLoss);
  EXPECT_EQ(check(rounded, NAN), absl::StatusCode::kDataLoss);
  for (int other = 1; other < 32; ++other) {
    EXPECT_TRUE(
        absl::IsDataLoss(exact.Check(0, Reply{.results = {exact.expected(other)}}).status()));
  }
}

}  // namespace
}  // namespace matlane::load
