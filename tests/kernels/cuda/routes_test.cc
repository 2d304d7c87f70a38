// What happens when a library refuses, and what the self-check proves of the routes.

#include <cublas_v2.h>
#include <cusparse.h>

#include <algorithm>
#include <functional>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "gtest/gtest-spi.h"
#include "kernels/check/samples.h"
#include "kernels/check/self_check.h"
#include "tests/kernels/cuda/emulated_backend.h"
#include "tests/kernels/cuda/routes_taken.h"
#include "tests/support/status_matchers.h"

namespace matlane::kernels {
namespace {

using emulation::BreakCall;
using emulation::Calls;
using emulation::FailCall;
using enum DType;
using Names = std::vector<std::string>;

constexpr char kStrided[] = "cublasGemmStridedBatchedEx";
constexpr char kPointerArray[] = "cublasGemmBatchedEx";
constexpr char kGrouped[] = "cublasGemmGroupedBatchedEx";

void RefuseAlways(const char* call) {
  BreakCall(call, std::to_string(CUBLAS_STATUS_NOT_SUPPORTED));
}

// The routes that a batch takes to the right results.
Names RoutesTaken(Backend& backend, std::vector<Trial> trials) {
  return RoutesDuring(backend, [&] { EXPECT_OK(RunTrials(backend.stream(0), trials)); });
}

// Two shapes, each at irregular strides.
std::vector<Trial> UnequalGemms(DType dtype = kFloat32) {
  std::vector<Trial> trials;
  for (const int64_t m : {3, 3, 5, 5}) {
    trials.push_back(GemmTrial({.m = m, .n = 8, .k = 8, .count = 2, .a = dtype}, trials.size()));
  }
  return trials;
}

TEST(RefusalTest, EachRefusedCublasRouteGivesWayToTheNext) {
  const auto backend = NewRefusableBackend();
  EXPECT_EQ(RoutesTaken(*backend, UnequalGemms()),
            (Names{"cublas_grouped/float32", "map_lean/float32"}));
  struct Step {
    const char* call;
    const char* refused;
    const char* next;
  };
  for (const Step& step :
       {Step{kGrouped, "cublas_grouped/float32", "cublas_pointer_array/float32"},
        Step{kPointerArray, "cublas_pointer_array/float32", "cublas_strided/float32"},
        Step{kStrided, "cublas_strided/float32", "gemm_dot/float32"}}) {
    RefuseAlways(step.call);
    emulation::ClearCounts();
    EXPECT_THAT(RoutesTaken(*backend, UnequalGemms()), testing::Contains(step.next));
    EXPECT_EQ(RoutesTaken(*backend, UnequalGemms()), Names{step.next});
    EXPECT_EQ(Calls(step.call), 1);
    const RouteStats refused = StatsOf(*backend, step.refused);
    EXPECT_EQ(refused.refusals, 1);
    EXPECT_FALSE(refused.enabled);
    EXPECT_THAT(refused.last_refusal, testing::HasSubstr(step.call));
  }
  EXPECT_OK(backend->health());
}

TEST(RefusalTest, ARouteIsOffOnEveryStreamButOnlyForItsDtype) {
  const auto backend = NewRefusableBackend();
  FailCall(kGrouped, CUBLAS_STATUS_NOT_SUPPORTED);
  for (const int stream : {1, 0}) {
    auto trials = UnequalGemms(kBFloat16);
    EXPECT_OK(RunTrials(backend->stream(stream), trials));
  }
  EXPECT_EQ(Calls(kGrouped), 1);
  EXPECT_THAT(RoutesTaken(*backend, UnequalGemms(kFloat16)),
              testing::Contains("cublas_grouped/float16"));
}

TEST(RefusalTest, CusparseGivesWayToTheOwnKernelsForGoodUnlessItLackedMemory) {
  for (const bool sampled : {true, false}) {
    const auto backend = NewRefusableBackend(EmulatedOptionsWith(SparseKernels::kCusparse));
    const char* call = sampled ? "cusparseSDDMM" : "cusparseSpMM";
    const std::string library = sampled ? "cusparse_sddmm/float32" : "cusparse_spmm/float32";
    const std::string own = sampled ? "sddmm_lean/float32" : "spmm_lean/float32";
    const auto run = [&] {
      return RoutesTaken(*backend, {(sampled ? SddmmTrial : SpmmTrial)({{9, 9}, 4}, 0)});
    };
    FailCall(call, CUSPARSE_STATUS_ALLOC_FAILED);
    EXPECT_THAT(run(), testing::Contains(own));
    EXPECT_THAT(run(), testing::Contains(library));
    FailCall(call, CUSPARSE_STATUS_INVALID_VALUE);
    EXPECT_THAT(run(), testing::Contains(own));
    EXPECT_EQ(run(), Names{own});
    EXPECT_EQ(StatsOf(*backend, library).refusals, 2);
  }
}

TEST(RefusalTest, AKernelThatDoesNotLaunchIsCountedAndStaysOn) {
  const auto backend = NewRefusableBackend();
  FailCall("launch", cudaErrorLaunchOutOfResources);
  Trial trial = SumTrial({}, 0);
  EXPECT_THAT(RunAlone(*backend, trial.work()), HasError(absl::StatusCode::kInternal, "sum"));
  EXPECT_EQ(StatsOf(*backend, "sum/float32").refusals, 1);
  EXPECT_TRUE(StatsOf(*backend, "sum/float32").enabled);
}

TEST(RefusalTest, FailsASuiteThoughTheResultsAreRight) {
  auto backend = NewEmulatedBackend();
  RefuseAlways(kGrouped);
  RoutesTaken(*backend, UnequalGemms());
  EXPECT_NONFATAL_FAILURE(backend.reset(), "cublas_grouped/float32 was refused");
}

// The routes of a product that counts as large.
Names RoutesOfLarge(Backend& backend, Trial trial) {
  AsIfLarge stream(backend.stream(0));
  return RoutesDuring(backend, [&] { EXPECT_OK(RunTrials(stream, {&trial, 1})); });
}

TEST(BiasTest, CublasLtGivesWayToTheEpilogueKernelIfItRefusesOrFindsNoAlgorithm) {
  for (const auto& [call, action] :
       {std::pair{"cublasLtMatmul", "15"}, {"cublasLtMatmulAlgoGetHeuristic", "drop"}}) {
    const auto backend = NewRefusableBackend();
    BreakCall(call, action);
    EXPECT_THAT(RoutesOfLarge(*backend, GemmTrial({.m = 3, .n = 8, .k = 8, .bias = true}, 0)),
                testing::Contains("cublas_strided/float32"));
    EXPECT_EQ(StatsOf(*backend, "cublaslt_bias/float32").refusals, 1);
    EXPECT_FALSE(StatsOf(*backend, "cublaslt_bias/float32").enabled);
  }
}

TEST(BiasTest, CublasLtGetsOnlyAnAlignedRowAndNothingElse) {
  const auto backend = NewEmulatedBackend();
  const auto by_library = [&](const Trial& trial) {
    return std::ranges::any_of(RoutesOfLarge(*backend, trial), [](const std::string& name) {
      return name.starts_with("cublaslt");
    });
  };
  const auto gemm = [](const std::function<void(GemmSample&)>& change) {
    GemmSample sample = {.m = 3, .n = 8, .k = 8, .bias = true};
    change(sample);
    return GemmTrial(sample, 0);
  };
  EXPECT_TRUE(by_library(gemm([](GemmSample&) {})));
  EXPECT_TRUE(
      by_library(GemmTrial({.m = 3, .n = 8, .k = 8, .beta = 1, .broadcast_c_rows = true}, 0)));
  EXPECT_FALSE(
      by_library(GemmTrial({.m = 3, .n = 8, .k = 8, .beta = 2, .broadcast_c_rows = true}, 0)));
  EXPECT_FALSE(by_library(GemmTrial({.m = 3, .n = 8, .k = 8, .beta = 1}, 0)));
  EXPECT_FALSE(by_library(gemm([](GemmSample& s) { s.activation = Activation::kRelu; })));
  EXPECT_FALSE(by_library(gemm([](GemmSample& s) { s.skip = 1; })));
  EXPECT_FALSE(by_library(gemm([](GemmSample& s) { s.padding = 1; })));
  EXPECT_FALSE(by_library(gemm([](GemmSample& s) { s.n = 7; })));
  EXPECT_FALSE(by_library(gemm([](GemmSample& s) { s.k = 32'772; })));
  EXPECT_FALSE(by_library(gemm([](GemmSample& s) { s.a = kFloat16, s.float32_addends = true; })));

  Trial misaligned = gemm([](GemmSample&) {});
  std::get<Gemm>(misaligned.work().steps[0]).groups[0].bias.data = misaligned.Input(kFloat32, 8, 1);
  EXPECT_FALSE(by_library(misaligned));

  // As a fused `add` leaves it.
  Trial chained = gemm([](GemmSample&) {});
  GemmGroup& group = std::get<Gemm>(chained.work().steps[0]).groups[0];
  group.chain = {{MapFunction::kAdd, 0, {std::exchange(group.bias.data, {}), kFloat32, 0, 1}}};
  EXPECT_TRUE(by_library(chained));
}

TEST(AlignmentTest, PointersInArraysAreAlignedTo16BytesWhateverTheDepth) {
  const auto backend = NewEmulatedBackend();
  for (const DType dtype : {kFloat64, kFloat32, kFloat16, kBFloat16}) {
    for (const int64_t k : {1, 2, 3, 5, 8}) {
      for (const int64_t second_m : {3, 5}) {
        // Misaligned by the first pointer, or by the stride to the second member.
        for (GemmSample sample : {GemmSample{.m = 3, .n = 8, .k = k, .a = dtype, .skip = 1},
                                  GemmSample{.m = 3, .n = 3, .k = k, .count = 2, .a = dtype}}) {
          const Trial first = GemmTrial(sample, 0);
          sample.m = second_m;
          RoutesTaken(*backend, {first, GemmTrial(sample, 1)});
        }
      }
    }
  }
  EXPECT_EQ(Calls(kGrouped) + Calls(kPointerArray), 0);
}

TEST(LongSumTest, OnlyShortSumsInFloat32GoToCusparse) {
  const auto backend = NewEmulatedBackend(EmulatedOptionsWith(SparseKernels::kCusparse));
  const auto by_library = [&](const Trial& trial) {
    return absl::StartsWith(RoutesTaken(*backend, {trial}).at(0), "cu");
  };
  for (const DType dtype : {kFloat64, kFloat32}) {
    for (const int64_t extra : {0, 1}) {
      const bool expected = extra == 0 || dtype == kFloat64;
      const PatternSample row = {3, 2048 + extra, 1, PatternSample::Fill::kSkewed};
      EXPECT_EQ(by_library(SpmmTrial({row, 2, dtype}, 0)), expected);
      EXPECT_EQ(by_library(SddmmTrial({{2, 2}, 2048 + extra, dtype}, 0)), expected);
    }
  }
}

TEST(RouteSelfCheckTest, RunsEveryRouteOnEveryStream) {
  for (const auto& [option, cusparse_routes] : {std::pair{SparseKernels::kOwn, 0},
                                                {SparseKernels::kAuto, 5},
                                                {SparseKernels::kCusparse, 5}}) {
    const auto backend = NewEmulatedBackend(EmulatedOptionsWith(option));
    EXPECT_OK(SelfCheck(*backend));
    int found = 0;
    for (const RouteStats& route : backend->routes()) {
      EXPECT_GE(route.launches, kEmulatedOptions.streams) << route.name;
      found += absl::StartsWith(route.name, "cusparse") ? 1 : 0;
    }
    EXPECT_EQ(found, cusparse_routes);
  }
}

TEST(RouteSelfCheckTest, FindsARefusedRouteAndPassesOnTheNext) {
  for (const char* call : {kStrided, kPointerArray, kGrouped, "cublasLtMatmul", "cusparseSDDMM",
                           "cusparseSpMM", "cudaGraphLaunch"}) {
    const auto backend = NewRefusableBackend();
    RefuseAlways(call);
    EXPECT_OK(SelfCheck(*backend)) << call;
    int64_t refusals = 0;
    for (const RouteStats& route : backend->routes()) refusals += route.refusals;
    EXPECT_GT(refusals, 0) << call;
    EXPECT_EQ(refusals, Calls(call)) << call;
  }
}

// Computes rightly, and claims a route that it never takes.
class Pretender final : public Backend {
 public:
  explicit Pretender(std::string route) : route_(std::move(route)) {}

  const DeviceInfo& info() const override { return inner_->info(); }
  Stream& stream(int index) override { return inner_->stream(index); }
  std::vector<RouteStats> routes() const override { return {{route_}}; }

 private:
  std::string route_;
  std::unique_ptr<Backend> inner_ = NewEmulatedBackend({.streams = 1, .staging_bytes = 1 << 16});
};

TEST(RouteSelfCheckTest, FailsIfARouteIsNotTakenOrHasNoCase) {
  Pretender bypassed("cublas_grouped/float16");
  EXPECT_THAT(SelfCheck(bypassed), HasError(absl::StatusCode::kInternal,
                                            "did not take the route cublas_grouped/float16"));
  Pretender added("transpose/float32");
  EXPECT_THAT(SelfCheck(added),
              HasError(absl::StatusCode::kInternal, "no case takes the route transpose/float32"));
}

}  // namespace
}  // namespace matlane::kernels
