// Measured choices, on an emulation whose routes take the time that each test gives them.

#include <cusparse.h>

#include <atomic>
#include <chrono>
#include <future>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "kernels/check/edge_samples.h"
#include "kernels/check/samples.h"
#include "tests/kernels/cuda/emulated_backend.h"
#include "tests/kernels/cuda/routes_taken.h"
#include "tests/support/status_matchers.h"
#include "tests/support/test_allocator.h"

namespace matlane::kernels {
namespace {

using emulation::Calls;
using testing::Contains;
using testing::Not;
using enum DType;
using Names = std::vector<std::string>;

constexpr char kTrials[] = "range trial";
// Just large enough to be measured at width 64.
constexpr PatternSample kLarge = {
    .rows = 100, .cols = 100, .row_length = 60, .fill = PatternSample::Fill::kBanded};

class ChoicesTest : public testing::Test {
 protected:
  // The routes that can be chosen take 1 ms, except for `fastest`.
  void Start(const std::string& fastest, CudaOptions options = kEmulatedOptions,
             const std::string& idle_route = "") {
    emulation::Settings settings = {.idle_route = idle_route};
    for (const char* route : {"gemm_tiled", "gemm_dot", "gemm_wide_mma", "gemm_thin_mma",
                              "cublas_strided", "cublaslt_bias", "sddmm", "sddmm_lean", "sddmm_mma",
                              "cusparse_sddmm", "spmm", "spmm_lean", "cusparse_spmm", "attention",
                              "edge_softmax", "attention_lean", "attention_mma"}) {
      settings.milliseconds[route] = route == fastest ? 0.25 : 1;
    }
    backend_.reset();
    backend_ = NewRefusableBackend(options, settings);
    allocator_ = std::make_shared<TestAllocator>(*backend_);
  }

  void TearDown() override {
    EXPECT_EQ(backend_->memory_in_use(), 0);
    backend_.reset();
    EXPECT_EQ(emulation::LiveObjects(), 0);
  }

  Trial Resident(Trial trial) {
    allocator_->MakeOperandsResident(trial.work());
    return trial;
  }

  Trial LargeSpmm() { return Resident(SpmmTrial({kLarge, 64}, 0)); }

  // Checks the results, and gives the routes that were launched.
  Names Run(std::vector<Trial> trials, int stream = 0) {
    emulation::ClearCounts();
    return RoutesDuring(*backend_, [&] { EXPECT_OK(RunTrials(backend_->stream(stream), trials)); });
  }

  Names RunAsIfLarge(std::vector<Trial> trials) {
    emulation::ClearCounts();
    AsIfLarge stream(backend_->stream(0));
    return RoutesDuring(*backend_, [&] { EXPECT_OK(RunTrials(stream, trials)); });
  }

  // Those that the last trial ranked.
  Names Ranked() const {
    const GpuStats stats = backend_->stats();
    Names routes;
    if (stats.latest_choices.empty()) return routes;
    for (const auto& timing : stats.latest_choices.back().timings) routes.push_back(timing.route);
    return routes;
  }

  int64_t Refusals() const {
    int64_t refusals = 0;
    for (const RouteStats& route : backend_->routes()) refusals += route.refusals;
    return refusals;
  }

  std::unique_ptr<GpuBackend> backend_;
  std::shared_ptr<TestAllocator> allocator_;
};

TEST_F(ChoicesTest, TheSecondUseIsMeasuredAndEveryStreamThenTakesTheFastest) {
  Start("cusparse_spmm");
  const Trial trial = LargeSpmm();
  EXPECT_EQ(Run({trial}), Names{"spmm_lean/float32"});
  EXPECT_EQ(Calls(kTrials), 0);
  Run({trial});
  EXPECT_EQ(Calls(kTrials), 1);
  EXPECT_THAT(Run({trial}, /*stream=*/1), Contains("cusparse_spmm/float32"));
  EXPECT_EQ(Calls(kTrials), 0);

  const GpuStats stats = backend_->stats();
  EXPECT_THAT(stats.times_chosen, testing::ElementsAre(testing::Pair("cusparse_spmm/float32", 1)));
  EXPECT_EQ(Ranked(), (Names{"cusparse_spmm/float32", "spmm/float32", "spmm_lean/float32"}));
  EXPECT_NEAR(stats.latest_choices[0].timings[0].seconds, 0.25e-3, 1e-9);
  EXPECT_THAT(stats.latest_choices[0].step, testing::HasSubstr("entries in float32, width 64"));
}

TEST_F(ChoicesTest, EachRouteCanWin) {
  const PatternSample pattern = {.rows = 16, .cols = 24, .global_cols = 20};
  const GemmSample linear = {
      .m = 10, .n = 16, .k = 64, .a = kFloat16, .trans_b = true, .bias = true};
  const AttentionSample attention = {pattern, 1, 2, 16, 8, kFloat16, 0.5, /*key_keep=*/true};
  struct Kind {
    Trial trial;
    Names routes;
  };
  for (const Kind& kind : {
           Kind{
               GemmTrial(linear, 0),
               {"gemm_tiled", "gemm_wide_mma", "gemm_thin_mma", "cublas_strided", "cublaslt_bias"}},
           Kind{GemmTrial({.m = 2, .n = 16, .k = 16, .count = 2, .beta = 0.5, .chain = true}, 0),
                {"gemm_dot", "cublas_strided"}},
           Kind{GemmTrial({.m = 4, .n = 8, .k = 16, .a = kInt8, .y = kInt32, .trans_b = true}, 0),
                {"gemm_dot", "cublas_strided"}},
           Kind{SddmmTrial({.pattern = pattern, .width = 16, .dtype = kFloat16, .beta = 3}, 0),
                {"sddmm", "sddmm_lean", "sddmm_mma", "cusparse_sddmm"}},
           Kind{SpmmTrial({.pattern = pattern, .width = 16, .alpha = 0.3, .chain = true}, 0),
                {"spmm", "spmm_lean", "cusparse_spmm"}},
           Kind{AttentionTrial(attention, 0), {"attention", "attention_lean", "attention_mma"}},
           Kind{EdgeTrial(
                    {.attention = {.pattern = {3, 9}, .heads = 2, .depth = 8, .value_depth = 8},
     .results = EdgeSample::Results::kForward,
     .graph = true,
     .additive = true,
     .weight = true,
     .bias = true,
     .dropout = 0.25},
                    0),
                {"edge_softmax", "attention_lean"}},
       }) {
    for (const std::string& fastest : kind.routes) {
      Start(fastest);
      const Trial trial = Resident(kind.trial);
      for (int run = 0; run < 3; ++run) RunAsIfLarge({trial});
      for (const std::string& route : kind.routes) {
        EXPECT_EQ(Calls("range " + route) > 0, route == fastest) << route << " beside " << fastest;
      }
      EXPECT_EQ(Ranked().size(), kind.routes.size()) << fastest;
      EXPECT_EQ(Refusals(), 0) << fastest;
    }
  }
}

TEST_F(ChoicesTest, AWrongRouteIsSwitchedOffHoweverFastAndNoCallerSeesItsResult) {
  for (const std::string wrong : {"cusparse_spmm", "spmm_lean"}) {
    Start(wrong, kEmulatedOptions, /*idle_route=*/wrong);
    Trial trial = LargeSpmm();
    // Its default route may be the wrong one, which only the self-check could have known.
    EXPECT_OK(RunAlone(*backend_, trial.work()));
    Run({trial});
    EXPECT_THAT(Ranked(), testing::AllOf(testing::SizeIs(2), Not(Contains(wrong + "/float32"))));
    const RouteStats stats = StatsOf(*backend_, wrong + "/float32");
    EXPECT_EQ(stats.refusals, 1);
    EXPECT_FALSE(stats.enabled);
    EXPECT_THAT(stats.last_refusal, testing::HasSubstr("differs from that of spmm"));
    EXPECT_THAT(Run({SpmmTrial({{9, 9}, 16}, 1)}), Not(Contains(wrong + "/float32")));
  }
}

TEST_F(ChoicesTest, NothingIsChosenIfTheGeneralKernelGivesNothingToCompareWith) {
  Start("cusparse_spmm", kEmulatedOptions, /*idle_route=*/"spmm");
  const Trial trial = LargeSpmm();
  for (const int trials : {0, 1, 1, 1, 0}) {
    EXPECT_THAT(Run({trial}), Not(Contains("cusparse_spmm/float32")));
    EXPECT_EQ(Calls(kTrials), trials);
  }
  EXPECT_EQ(Refusals(), 0);
}

TEST_F(ChoicesTest, ReproducibleCallsKeepTheirRouteAndStartNoTrial) {
  Start("spmm");
  const Trial usual = LargeSpmm();
  Trial fixed = usual;
  fixed.work().reproducible = true;
  for (int run = 0; run < 3; ++run) EXPECT_EQ(Run({fixed}), Names{"spmm_lean/float32"});
  for (int run = 0; run < 2; ++run) Run({usual});
  EXPECT_EQ(Run({usual}), Names{"spmm/float32"});
  EXPECT_EQ(Run({fixed}), Names{"spmm_lean/float32"});
}

TEST_F(ChoicesTest, WhatIsSmallOrSentOrStackedIsNeverMeasured) {
  Start("spmm");
  std::vector<Trial> sharers = {Resident(GemmTrial({.m = 4, .n = 8, .k = 8}, 0)),
                                GemmTrial({.m = 4, .n = 8, .k = 8}, 1)};
  ShareB(sharers);
  const Trial small = Resident(SpmmTrial({{9, 9}, 16}, 0));
  for (int run = 0; run < 2; ++run) {
    Run({small, SpmmTrial({kLarge, 64}, 0)});
    RunAsIfLarge(sharers);
  }
  EXPECT_THAT(backend_->stats().latest_choices, testing::IsEmpty());
}

TEST_F(ChoicesTest, AGemmsChoiceServesOtherWeightsAndSimilarLengths) {
  Start("gemm_tiled");
  const auto gemm = [&](int64_t m) { return Resident(GemmTrial({.m = m, .n = 16, .k = 8}, m)); };
  const Trial first = gemm(9);
  for (int run = 0; run < 2; ++run) RunAsIfLarge({first});
  EXPECT_EQ(RunAsIfLarge({gemm(16)}), Names{"gemm_tiled/float32"});
  EXPECT_EQ(RunAsIfLarge({gemm(17)}), Names{"cublas_strided/float32"});
}

TEST_F(ChoicesTest, APatternsChoiceServesOnlyThatPattern) {
  Start("spmm");
  const Trial first = LargeSpmm();
  for (int run = 0; run < 2; ++run) Run({first});
  EXPECT_EQ(Run({first, LargeSpmm()}), (Names{"spmm/float32", "spmm_lean/float32"}));
}

TEST_F(ChoicesTest, APatternThatIsNewInEveryCallIsNeverMeasured) {
  Start("spmm");
  const Trial first = LargeSpmm();
  for (int run = 0; run < 3; ++run) {
    Trial trial = first;
    auto& pattern = std::get<Spmm>(trial.work().steps[0]).pattern;
    pattern = std::make_shared<const Pattern>(*pattern);
    Run({trial});
    EXPECT_EQ(Calls(kTrials), 0);
  }
}

TEST_F(ChoicesTest, ACancelledBatchStartsNoFurtherTrial) {
  Start("spmm");
  std::vector<Trial> trials = {LargeSpmm(), LargeSpmm()};
  Run(trials);
  std::atomic<bool> cancelled = false;
  Work* const batch[] = {&trials[0].work(), &trials[1].work()};
  for (Work* work : batch) work->cancel_flag = &cancelled;
  backend_->stream(0).Run(batch, [&] { cancelled = true; });
  EXPECT_EQ(Calls(kTrials), 1);
  for (const Work* work : batch) EXPECT_EQ(work->status.code(), absl::StatusCode::kCancelled);
}

TEST_F(ChoicesTest, TheFlagAndTheExclusionsForAccuracyHoldWhateverIsFastest) {
  const PatternSample long_row = {3, 2049, 1, PatternSample::Fill::kSkewed};
  struct Case {
    SparseKernels option;
    Trial trial;
  };
  for (const Case& c : {Case{SparseKernels::kOwn, SpmmTrial({{9, 9}, 16}, 0)},
                        Case{SparseKernels::kAuto, SpmmTrial({long_row, 16}, 0)},
                        Case{SparseKernels::kAuto, SpmmTrial({{9, 9}, 16, kFloat16}, 0)}}) {
    Start("cusparse_spmm", EmulatedOptionsWith(c.option));
    const Trial trial = Resident(c.trial);
    for (int run = 0; run < 3; ++run) {
      RunAsIfLarge({trial});
      EXPECT_EQ(Calls("cusparseSpMM"), 0);
    }
    EXPECT_EQ(Ranked().size(), 2);
  }
  Start("spmm", EmulatedOptionsWith(SparseKernels::kCusparse));
  const Trial trial = LargeSpmm();
  for (int run = 0; run < 3; ++run) EXPECT_THAT(Run({trial}), Contains("cusparse_spmm/float32"));
  EXPECT_THAT(Ranked(), testing::IsEmpty());
}

TEST_F(ChoicesTest, ATrialThatFailsOrFindsNoRoomCostsTheCallNothing) {
  for (const char* call :
       {"cudaEventCreateWithFlags", "cudaMallocFromPoolAsync", "upload", "launch",
        "cudaMemsetAsync", "cudaEventElapsedTime", "download", "cusparseSpMM"}) {
    Start("cusparse_spmm");
    const Trial trial = LargeSpmm();
    Run({trial});
    emulation::FailCall(call, cudaErrorInvalidValue);
    Run({trial});
    EXPECT_THAT(Ranked(), Not(Contains("cusparse_spmm/float32"))) << call;
    EXPECT_OK(backend_->health()) << call;
  }
  Start("cusparse_spmm", {.streams = 1, .memory_limit = 130 << 10, .staging_bytes = 4096});
  const Trial trial = LargeSpmm();
  for (const int trials : {0, 1, 1, 1, 0}) {
    EXPECT_THAT(Run({trial}), Contains("spmm_lean/float32"));
    EXPECT_EQ(Calls(kTrials), trials);
  }
}

TEST_F(ChoicesTest, ALongTrialGivesWayAndGetsNoTensorRefused) {
  constexpr int64_t kLimit = 160 << 10;
  Start("spmm", {.streams = 1, .memory_limit = kLimit, .staging_bytes = 64 << 10});
  const Trial trial = LargeSpmm();
  Run({trial});
  const int64_t wanted = kLimit * 3 / 4 - backend_->memory_in_use();
  std::optional<emulation::Stall> stall(std::in_place);
  auto measured = std::async(std::launch::async, [&] { Run({trial}); });
  stall->AwaitSleepers(1);
  EXPECT_EQ(Calls(kTrials), 1);
  EXPECT_GT(backend_->memory_in_use() + wanted, kLimit);
  auto kept = std::async(std::launch::async, [&] { return backend_->AllocateOnDevice(wanted); });
  // Running batches are waited for only a second.
  EXPECT_EQ(kept.wait_for(std::chrono::milliseconds(1500)), std::future_status::timeout);
  stall.reset();
  measured.get();
  EXPECT_OK(kept.get());
  EXPECT_THAT(Ranked(), testing::IsEmpty());
}

TEST_F(ChoicesTest, RoutesThatLoseLeaveNothingResident) {
  Start("spmm_lean");
  const Trial trial = LargeSpmm();
  Run({trial});
  const int64_t before = backend_->memory_in_use();
  Run({trial});
  EXPECT_GT(Calls("cusparseSpMM"), 0);
  EXPECT_EQ(backend_->memory_in_use(), before);
}

TEST_F(ChoicesTest, AProgramsKeptPlanHasTheChosenRoutes) {
  Start("spmm");
  Trial trial = LargeSpmm();
  trial.work().steps.push_back(trial.work().steps[0]);
  for (const int trials : {0, 1}) {
    Run({trial});
    EXPECT_EQ(Calls(kTrials), trials);
  }
  EXPECT_EQ(Run({trial}), (Names{"cuda_graph/uint8", "spmm/float32"}));
  EXPECT_EQ(Calls("range plan"), 0);
}

TEST_F(ChoicesTest, AFaultOfTheDeviceInATrialIsReported) {
  Start("spmm");
  Trial trial = LargeSpmm();
  Run({trial});
  emulation::BreakCall("cusparseSpMM", "poison");
  EXPECT_EQ(RunAlone(*backend_, trial.work()).code(), absl::StatusCode::kUnavailable);
  EXPECT_FALSE(backend_->health().ok());
}

}  // namespace
}  // namespace matlane::kernels
