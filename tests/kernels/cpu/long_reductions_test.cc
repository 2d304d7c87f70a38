// Reductions at the sizes where the CPU backend cuts them or sorts in place.

#include <atomic>
#include <vector>

#include "kernels/check/reduce_samples.h"
#include "kernels/check/samples.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/cpu/jobs.h"
#include "tests/support/status_matchers.h"

namespace matlane::kernels {
namespace {

using enum DType;
using enum ExtremeSample::Fill;
using enum ExtremeSample::Output;

TEST(LongReductionsTest, AnyKGivesTheReferencesOrder) {
  std::vector<Trial> trials = TrialsOf<ExtremeSample>(
      ExtremeTrial,
      {{.length = 100'000, .k = 100'000},
       {.outer = 2, .length = 70'000, .k = 40'000, .dtype = kFloat64},
       {.length = 90'000, .k = 50'000, .dtype = kFloat16, .output = kValuesBesideIndices},
       {.length = 90'000, .k = 80'000, .dtype = kInt8},
       {.length = 90'000, .k = 32'769, .fill = kSpecials},
       {.length = 90'000, .k = 70'000, .dtype = kInt64, .fill = kWorst},
       {.length = 150'000, .k = 32'768, .fill = kRising},
       {.outer = 2, .length = 100'000, .k = 40, .dtype = kInt32},
       {.length = 100'000, .k = 3, .fill = kSpecials}});
  EXPECT_OK(RunTrials(NewCpuBackend(3)->stream(0), trials));
}

TEST(LongReductionsTest, StripsAndPartsCoverEveryColumn) {
  std::vector<Trial> trials = TrialsOf<ExtremeSample>(
      ExtremeTrial, {{.outer = 2, .length = 300, .inner = 700, .dtype = kInt8},
                     {.length = 3, .inner = 9001, .dtype = kFloat64, .output = kValuesAlone},
                     {.outer = 9000, .length = 5, .fill = kTies},
                     {.outer = 3, .length = 4097, .fill = kRising}});
  trials.push_back(SumTrial({.outer = 2, .length = 300, .inner = 700, .dtype = kUInt8}, 0));
  EXPECT_OK(RunTrials(NewCpuBackend(3)->stream(0), trials));
}

TEST(LongReductionsTest, OneRowOrAFewColumnsMakeUnitsForManyThreads) {
  for (const Reduce::Kind kind : {Reduce::Kind::kSum, Reduce::Kind::kLargest}) {
    for (const int64_t inner : {1, 3}) {
      EXPECT_GE(cpu::MakeJob(Reduce{.length = 1 << 22, .inner = inner, .kind = kind}).units, 64);
    }
  }
  const Reduce top = {.length = 1 << 22, .kind = Reduce::Kind::kLargest, .k = 10};
  EXPECT_GE(cpu::MakeJob(top).units, 64);
}

TEST(LongReductionsTest, ASelectionPausesAndStopsAtAnyPoint) {
  const auto backend = NewCpuBackend(1, std::chrono::nanoseconds(0));
  for (const int64_t k : {1, 2000, 100'000}) {
    Trial trial = ExtremeTrial({.length = 200'000, .k = k}, 0);
    Work* const batch[] = {&trial.work()};
    std::atomic<bool> cancelled = false;
    trial.work().cancel_flag = &cancelled;
    int all_pauses = 0;
    backend->stream(0).Run(batch, [&] { ++all_pauses; });
    ASSERT_GE(all_pauses, 2) << k;
    for (int last = 1; last < all_pauses; last += 1 + all_pauses / 16) {
      cancelled = false;
      int pauses = 0;
      backend->stream(0).Run(batch, [&] { cancelled = ++pauses >= last; });
      // The sort's pivots are random, so a run may end after fewer pauses.
      EXPECT_EQ(absl::IsCancelled(trial.work().status), pauses >= last) << k;
      EXPECT_LE(pauses, last + 8) << k;
    }
  }
}

}  // namespace
}  // namespace matlane::kernels
