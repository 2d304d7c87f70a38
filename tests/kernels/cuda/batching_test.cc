// Counts what a batch asks of the device. Every result is also held to the reference.

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "kernels/check/samples.h"
#include "kernels/check/self_check.h"
#include "tests/kernels/cuda/emulated_backend.h"
#include "tests/support/status_matchers.h"
#include "tests/support/test_allocator.h"

namespace matlane::kernels {
namespace {

using emulation::Calls;
using enum DType;
using Counts = std::map<std::string, int64_t>;
using Fill = PatternSample::Fill;

constexpr char kStrided[] = "cublasGemmStridedBatchedEx";
constexpr char kGrouped[] = "cublasGemmGroupedBatchedEx";
constexpr char kMembers[] = "cuBLAS members";

std::vector<Trial> Many(int count, const std::function<Trial(int)>& make) {
  std::vector<Trial> trials;
  trials.reserve(count);
  for (int i = 0; i < count; ++i) trials.push_back(make(i));
  return trials;
}

// The kernels and library calls that a batch needs.
Counts CallsFor(std::vector<Trial> trials, SparseKernels sparse_kernels = SparseKernels::kAuto) {
  const auto backend = NewEmulatedBackend(
      {.streams = 1, .sparse_kernels = sparse_kernels, .staging_bytes = int64_t{4} << 20});
  emulation::ClearCounts();
  EXPECT_OK(RunTrials(backend->stream(0), trials));
  EXPECT_EQ(Calls("upload"), 1);
  EXPECT_EQ(Calls("download"), 1);
  EXPECT_EQ(Calls("range plan"), 1);
  EXPECT_LE(Calls("cudaMallocFromPoolAsync"), 2) << "the second is for temporaries";
  EXPECT_EQ(Calls("cudaMalloc") + Calls("cudaHostAlloc"), 0);
  EXPECT_EQ(Calls("range batch"), 1);
  Counts counts;
  for (const char* name : {kStrided, kGrouped, "cublasGemmBatchedEx", "cublasLtMatmul", kMembers,
                           "launch", "cusparseSDDMM", "cusparseSpMM"}) {
    if (Calls(name) > 0) counts[name] = Calls(name);
  }
  return counts;
}

Counts CallsForGemms(int count, const GemmSample& sample) {
  return CallsFor(Many(count, [&](int i) { return GemmTrial(sample, i); }));
}

TEST(GemmBatchingTest, EqualProductsFromManyWorksAreOneStridedCall) {
  for (DType dtype : {kFloat64, kFloat32, kFloat16, kBFloat16}) {
    EXPECT_EQ(CallsForGemms(200, {.m = 6, .n = 5, .k = 7, .a = dtype}),
              (Counts{{kStrided, 1}, {kMembers, 200}}));
  }
}

TEST(GemmBatchingTest, UnequalProductsAreOneGroupedCallAfterOneClearing) {
  EXPECT_EQ(CallsFor(Many(20, [](int i) { return GemmTrial({.m = 1 + i, .n = 8, .k = 8}, i); })),
            (Counts{{kGrouped, 1}, {kMembers, 20}, {"launch", 1}}));
}

TEST(GemmBatchingTest, ProductsThatShareBAreOneTallerProduct) {
  for (const int64_t rows : {1, 4}) {
    auto trials = Many(32, [&](int i) { return GemmTrial({.m = rows, .n = 16, .k = 16}, i); });
    ShareB(trials);
    EXPECT_EQ(CallsFor(std::move(trials)), (Counts{{kStrided, 1}, {kMembers, 1}}));
  }
}

TEST(GemmBatchingTest, ALargeProductWithAnEpilogueIsCublasAndOneKernel) {
  EXPECT_EQ(CallsForGemms(2, {.m = 128, .n = 128, .k = 128, .a = kFloat16, .beta = 1}),
            (Counts{{kStrided, 1}, {kMembers, 2}, {"launch", 1}}));
  EXPECT_EQ(
      CallsForGemms(1, {.m = 128, .n = 128, .k = 128, .a = kInt8, .y = kFloat32, .trans_b = true}),
      (Counts{{kStrided, 1}, {kMembers, 1}, {"launch", 1}}));
}

TEST(GemmBatchingTest, ProductsThatShareBAndABiasAreOneCallOfCublasLt) {
  auto trials = Many(2, [](int i) {
    return GemmTrial({.m = 128, .n = 128, .k = 128, .a = kFloat16, .bias = true}, i);
  });
  for (Trial& trial : trials) trial.work().inputs[2] = trials[0].work().inputs[2];
  ShareB(trials);
  EXPECT_EQ(CallsFor(std::move(trials)), (Counts{{"cublasLtMatmul", 1}, {"launch", 1}}));
}

TEST(GemmBatchingTest, ALongFloat32SumIsAddedUpFromSlices) {
  constexpr int64_t kSlice = 32'768;
  for (const bool trans : {false, true}) {
    EXPECT_EQ(
        CallsForGemms(2, {.m = 2, .n = 3, .k = 2 * kSlice + 4, .trans_a = trans, .trans_b = trans}),
        (Counts{{kStrided, 3}, {kMembers, 6}}));
  }
  EXPECT_EQ(CallsForGemms(1, {.k = kSlice}), (Counts{{kStrided, 1}, {kMembers, 1}}));
  EXPECT_EQ(CallsForGemms(1, {.k = 2 * kSlice, .a = kFloat64}),
            (Counts{{kStrided, 1}, {kMembers, 1}}));
  // The epilogue rounds the whole sum, once.
  EXPECT_EQ(CallsForGemms(1, {.m = 8, .n = 8, .k = kSlice + 8, .a = kFloat16}),
            (Counts{{kStrided, 2}, {kMembers, 2}, {"launch", 1}}));
}

TEST(GemmBatchingTest, WhatCublasMayNotDoIsOneOwnLaunch) {
  for (const GemmSample& sample : std::vector<GemmSample>{
           {.m = 8, .n = 8, .k = 8, .a = kUInt8, .b = kInt8, .y = kInt32},
           {.m = 8, .n = 8, .k = 8, .a = kFloat16, .skip = 1},
           {.m = 8, .n = 8, .k = 8, .alpha = 0},
           {.m = 8, .n = 8, .k = 8, .padding = -1},
           {.m = 8, .n = 8, .k = 8, .activation = Activation::kGelu},
       }) {
    EXPECT_EQ(CallsForGemms(10, sample), (Counts{{"launch", 1}}));
  }
}

TEST(BatchingTest, ReproducibleWorkUsesNoLibrary) {
  std::vector<Trial> trials;
  trials.push_back(GemmTrial({.m = 8, .n = 8, .k = 8}, 0));
  trials.push_back(SddmmTrial({.pattern = {9, 9}, .width = 8}, 0));
  trials.push_back(SpmmTrial({.pattern = {9, 9}, .width = 8}, 0));
  for (Trial& trial : trials) trial.work().reproducible = true;
  EXPECT_EQ(CallsFor(std::move(trials), SparseKernels::kCusparse), (Counts{{"launch", 3}}));
}

TEST(SparseBatchingTest, TheOptionForcesEitherSide) {
  for (const auto make : {SddmmTrial, SpmmTrial}) {
    const char* routine = make == SddmmTrial ? "cusparseSDDMM" : "cusparseSpMM";
    const auto five = [&] {
      return Many(5, [&](int i) {
        return make({.pattern = {.rows = 7 + i, .cols = 9, .members = 3}, .width = 8}, i);
      });
    };
    EXPECT_EQ(CallsFor(five(), SparseKernels::kOwn), (Counts{{"launch", 1}}));
    EXPECT_EQ(CallsFor(five(), SparseKernels::kAuto), (Counts{{"launch", 1}}));
    EXPECT_EQ(CallsFor(five(), SparseKernels::kCusparse), (Counts{{routine, 5}, {"launch", 1}}));
  }
}

TEST(SparseBatchingTest, ALongRowAddsOneMergeForTheWholeBatch) {
  const PatternSample skewed = {.rows = 3, .cols = 500, .fill = Fill::kSkewed};
  EXPECT_EQ(CallsFor(Many(4,
                          [&](int i) {
                            return SpmmTrial({skewed, 4}, i);
                          })),
            (Counts{{"launch", 2}}));
  EXPECT_EQ(CallsFor(Many(4, [&](int i) { return AttentionTrial({skewed}, i); })),
            (Counts{{"launch", 2}}));
}

TEST(BatchingTest, AProgramGrowsByOneLaunchAndOneTableForEachStep) {
  std::vector<int64_t> uploaded;
  for (const int steps : {1000, 2000, 3000}) {
    Trial trial("negations", 0);
    InputRef x = trial.Input(kFloat32, 8);
    const OutputRef buffers[] = {trial.Scratch(kFloat32, 8), trial.Output(kFloat32, 8, {})};
    for (int step = 0; step < steps; x = buffers[step++ % 2]) {
      trial.work().steps.emplace_back(Map{.shape = {8},
                                          .a = {x, kFloat32, {1}},
                                          .chain = {{MapFunction::kScale, -1}},
                                          .y = {buffers[step % 2], kFloat32, {1}}});
    }
    EXPECT_EQ(CallsFor({trial}), (Counts{{"launch", steps}}));
    uploaded.push_back(Calls("uploaded bytes"));
  }
  EXPECT_EQ(uploaded[2] - uploaded[1], uploaded[1] - uploaded[0]);
}

TEST(ProfilingTest, PhasesLaunchesAndNamedWorkShow) {
  const auto backend = NewEmulatedBackend();
  Trial trial = SoftmaxTrial({}, 0);
  trial.work().name = "layer 3";
  EXPECT_OK(RunAlone(*backend, trial.work()));
  for (const char* event :
       {"mark layer 3", "range upload", "range softmax_lean", "range download"}) {
    EXPECT_EQ(Calls(event), 1) << event;
  }
}

TEST(TransferTest, IsCutOnlyPastTheStagingSize) {
  // 4000 bytes come back, and 256-aligned tables follow them on the way up.
  for (const auto& [staging_bytes, downloads] : {std::pair{4000, 1}, {3999, 2}, {333, 13}}) {
    const auto backend = NewEmulatedBackend({.streams = 1, .staging_bytes = staging_bytes});
    Trial trial = MapTrial({.shape = {1000}}, 0);
    EXPECT_OK(RunTrials(backend->stream(0), {&trial, 1}));
    EXPECT_EQ(Calls("download"), downloads);
    EXPECT_GT(Calls("upload"), 4000 / staging_bytes);
  }
}

TEST(TransferTest, ChunksMayCutAcrossAnyBuffer) {
  EXPECT_OK(SelfCheck(*NewEmulatedBackend({.streams = 1, .staging_bytes = 1001})));
}

}  // namespace
}  // namespace matlane::kernels
