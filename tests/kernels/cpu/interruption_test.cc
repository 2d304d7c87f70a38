// Pauses, cancellation and threads, as the server sees them. A pause interval of zero makes the
// backend pause wherever it can, so nothing here depends on time.

#include <atomic>
#include <functional>
#include <thread>
#include <vector>

#include "kernels/check/dense_attention_samples.h"
#include "kernels/check/edge_samples.h"
#include "kernels/check/samples.h"
#include "kernels/check/spgemm_samples.h"
#include "kernels/cpu/cpu_backend.h"
#include "tests/support/status_matchers.h"

namespace matlane::kernels {
namespace {

using Fill = PatternSample::Fill;

constexpr std::chrono::nanoseconds kAlways(0);
constexpr int64_t kLong = 400'000;

// Work of every kind. All but the last two is one row or one sum, which no cut can divide.
std::vector<Trial> LongTrials(int64_t length, uint64_t seed) {
  const PatternSample one_row = {.cols = length / 8, .fill = Fill::kSkewed};
  const SegmentSample one_run = {.pattern = {.row_length = length}, .uniform = true};
  std::vector<Trial> trials;
  trials.push_back(GemmTrial({.k = length, .a = DType::kFloat16}, seed));
  trials.push_back(GemmTrial({.m = 5, .n = 5, .k = length / 25, .a = DType::kFloat16}, seed));
  const auto product = [&](Spgemm::Mode mode, int64_t cols, int64_t b_length) {
    const SpgemmSample row = {.mode = mode,
                              .rows = 1,
                              .inner = 2 + length / 1000,
                              .cols = cols,
                              .a_length = 2000,
                              .b_length = b_length,
                              .sampled_length = 2000};
    trials.push_back(SpgemmTrial(row, seed));
  };
  product(Spgemm::Mode::kFill, 4000, 2000);
  product(Spgemm::Mode::kFill, 1 << 30, 500);
  product(Spgemm::Mode::kSample, 4000, 200);
  trials.push_back(SddmmTrial({.pattern = one_row, .width = 8}, seed));
  trials.push_back(SddmmTrial({.width = length}, seed));
  trials.push_back(SpmmTrial({.pattern = one_row, .width = 8, .dtype = DType::kFloat16}, seed));
  trials.push_back(AttentionTrial({.pattern = one_row, .depth = 4, .value_depth = 4}, seed));
  for (const auto results : {EdgeSample::Results::kForward, EdgeSample::Results::kGradients}) {
    trials.push_back(EdgeTrial({{one_row, 1, 1, 4, 4}, results, /*graph=*/true}, seed));
  }
  trials.push_back(DenseAttentionTrial({.keys = length / 8, .depth = 4, .value_depth = 4}, seed));
  trials.push_back(DenseAttentionTrial({.queries = 5, .keys = length / 40}, seed));
  trials.push_back(DenseAttentionGradTrial({.keys = length / 40}, seed));
  trials.push_back(SoftmaxTrial(one_run, seed));
  trials.push_back(SoftmaxGradTrial(one_run, seed));
  trials.push_back(
      SoftmaxTrial({.pattern = {.row_length = length / 2}, .uniform = true, .width = 2}, seed));
  trials.push_back(SumTrial({.length = length}, seed));
  trials.push_back(SumTrial({.length = length / 2, .inner = 2}, seed));
  trials.push_back(LayerNormTrial({.width = length}, seed));
  trials.push_back(MapTrial({.shape = {length}}, seed));
  trials.push_back(GatherTrial({.width = length}, seed));
  return trials;
}

void RunPausing(Backend& backend, const std::vector<Work*>& batch,
                absl::FunctionRef<void()> pause) {
  backend.stream(0).Run(batch, pause);
}

TEST(CpuPauseTest, ShortWorkPassesLongWorkOfAnyShapeWithoutHarmingIt) {
  const auto backend = NewCpuBackend(1, kAlways);
  std::vector<Trial> long_trials = LongTrials(kLong, 0);
  // The same kernels, so that they would use the same scratch memory.
  std::vector<Trial> short_trials = LongTrials(200, 1);
  for (size_t i = 0; i < long_trials.size(); ++i) {
    int pauses = 0;
    long_trials[i].Poison();
    RunPausing(*backend, {&long_trials[i].work()}, [&] {
      ++pauses;
      EXPECT_OK(RunTrials(backend->stream(0), {&short_trials[i], 1}));
    });
    EXPECT_GE(pauses, 4) << long_trials[i].name();
    EXPECT_OK(long_trials[i].work().status);
    EXPECT_OK(long_trials[i].CompareWithReference());
  }
}

TEST(CpuPauseTest, NestedRunsShareTheHelpers) {
  const auto backend = NewCpuBackend(3, kAlways);
  std::vector<Trial> trials;
  for (uint64_t depth = 0; depth < 3; ++depth) {
    trials.push_back(SpmmTrial(
        {.pattern = {.rows = 4000, .cols = 99}, .width = 16, .dtype = DType::kFloat16}, depth));
    trials.back().Poison();
  }
  std::function<void(size_t)> run_from = [&](size_t depth) {
    if (depth == trials.size()) return;
    bool passed = false;
    RunPausing(*backend, {&trials[depth].work()}, [&] {
      if (!std::exchange(passed, true)) run_from(depth + 1);
    });
    // The helpers may have taken every piece before the caller could pause.
    if (!passed) run_from(depth + 1);
  };
  run_from(0);
  for (Trial& trial : trials) EXPECT_OK(trial.CompareWithReference());
}

TEST(CpuPauseTest, RunsOnTwoThreadsMayTakeTurnsAndEndInAnyOrder) {
  const auto backend = NewCpuBackend(3, kAlways);
  std::vector<Trial> trials[] = {LongTrials(kLong, 0), LongTrials(kLong, 1)};
  // Whose turn it is, or kAlone once either has ended.
  constexpr int kAlone = -1;
  std::atomic<int> turn = 0;
  const auto run = [&](int self) {
    const auto hand_over = [&] {
      int expected = self;
      if (turn.compare_exchange_strong(expected, 1 - self)) turn.notify_all();
      turn.wait(1 - self);
    };
    turn.wait(1 - self);
    for (Trial& trial : trials[self]) {
      trial.Poison();
      RunPausing(*backend, {&trial.work()}, hand_over);
    }
    turn = kAlone;
    turn.notify_all();
  };
  std::jthread second(run, 1);
  run(0);
  second.join();
  for (std::vector<Trial>& own : trials) {
    for (Trial& trial : own) EXPECT_OK(trial.CompareWithReference());
  }
}

TEST(CpuPauseTest, DoesNotPauseBeforeTheIntervalHasPassed) {
  Trial trial = SumTrial({.length = kLong}, 0);
  RunPausing(*NewCpuBackend(1, std::chrono::hours(1)), {&trial.work()}, [] { ADD_FAILURE(); });
  EXPECT_OK(trial.CompareWithReference());
}

TEST(CpuCancelTest, StopsWorkOfAnyShapeAndLeavesItsBatchAlone) {
  const auto backend = NewCpuBackend(1, kAlways);
  for (Trial& trial : LongTrials(kLong, 0)) {
    std::atomic<bool> cancelled = false;
    trial.work().cancel_flag = &cancelled;
    Trial neighbour = GemmTrial({.m = 3, .n = 3, .k = 3}, 1);
    neighbour.Poison();
    RunPausing(*backend, {&trial.work(), &neighbour.work()}, [&] { cancelled = true; });
    EXPECT_EQ(trial.work().status.code(), absl::StatusCode::kCancelled) << trial.name();
    EXPECT_OK(neighbour.work().status);
    EXPECT_OK(neighbour.CompareWithReference());

    cancelled = false;
    trial.Poison();
    RunPausing(*backend, {&trial.work()}, [&] { cancelled = true; });
    EXPECT_FALSE(trial.CompareWithReference().ok()) << trial.name() << " ran to its end";
  }
}

TEST(CpuCancelTest, AStackOutlivesOneOfItsCalls) {
  Trial kept = GemmTrial({.n = 300, .k = 300}, 0);
  Trial dropped = GemmTrial({.n = 300, .k = 300}, 1);
  std::get<Gemm>(dropped.work().steps[0]).groups[0].b =
      std::get<Gemm>(kept.work().steps[0]).groups[0].b;
  const std::atomic<bool> cancelled = true;
  dropped.work().cancel_flag = &cancelled;
  kept.Poison();
  RunPausing(*NewCpuBackend(2), {&dropped.work(), &kept.work()}, [] {});
  EXPECT_EQ(dropped.work().status.code(), absl::StatusCode::kCancelled);
  EXPECT_OK(kept.work().status);
  EXPECT_OK(kept.CompareWithReference());
}

TEST(CpuPauseTest, ADeepGemmPausesWithinItsOneTile) {
  // Too large for the reference. With all of a being 1, each row of y is the column sums of b.
  constexpr int64_t kSide = 512;
  constexpr int64_t kDepth = 2100;
  Trial trial = GemmTrial({.m = kSide, .n = kSide, .k = kDepth}, 0);
  const GemmGroup& g = std::get<Gemm>(trial.work().steps[0]).groups[0];
  std::fill_n(reinterpret_cast<float*>(g.a.data.address), kSide * kDepth, 1);
  auto* b = reinterpret_cast<float*>(g.b.data.address);
  std::vector<float> sums(kSide);
  for (int64_t i = 0; i < kDepth * kSide; ++i) sums[i % kSide] += b[i] = static_cast<float>(i % 7);
  int pauses = 0;
  RunPausing(*NewCpuBackend(1, kAlways), {&trial.work()}, [&] { ++pauses; });
  EXPECT_GE(pauses, 4);
  const auto y = trial.work().outputs[0].as<const float>();
  for (int64_t i = 0; i < kSide * kSide; ++i) ASSERT_EQ(y[i], sums[i % kSide]) << i;
}

TEST(CpuThreadsTest, ReproducibleGemmIsNotStacked) {
  const auto backend = NewCpuBackend(2);
  Trial trial = GemmTrial({.n = 300, .k = 600}, 0);
  Trial neighbour = GemmTrial({.m = 16, .n = 300, .k = 600}, 1);
  std::get<Gemm>(neighbour.work().steps[0]).groups[0].b =
      std::get<Gemm>(trial.work().steps[0]).groups[0].b;
  trial.work().reproducible = true;
  ASSERT_OK(RunAlone(*backend, trial.work()));
  const auto y = trial.work().outputs[0].as<const float>();
  const std::vector<float> alone(y.begin(), y.end());
  trial.Poison();
  RunPausing(*backend, {&neighbour.work(), &trial.work()}, [] {});
  EXPECT_EQ(std::vector<float>(y.begin(), y.end()), alone);
}

TEST(CpuThreadsTest, DescribesItself) {
  EXPECT_THAT(NewCpuBackend(1)->info().description, testing::StartsWith("1 thread, "));
  EXPECT_THAT(NewCpuBackend(2)->info().description, testing::StartsWith("2 threads, "));
}

}  // namespace
}  // namespace matlane::kernels
