// Adds to the backend suite the shapes that reach the CUDA backend's rarer paths. It runs on the
// emulation and on real cards.

#include <vector>

#include "kernels/check/samples.h"
#include "tensor/scalar.h"
#include "tests/kernels/backend_suite.h"
#include "tests/support/status_matchers.h"

namespace matlane::kernels {
namespace {

using enum DType;
using Fill = PatternSample::Fill;

absl::Status RunAll(Backend& backend, std::vector<Trial> trials) {
  return RunTrials(backend.stream(0), trials);
}

TEST_P(BackendTest, OwnGemmOverSeveralTiles) {
  auto trials = TrialsOf<GemmSample>(
      GemmTrial, {{.m = 70, .n = 66, .k = 33, .count = 2, .beta = 2, .specials = true},
                  {.m = 9, .n = 130, .k = 17, .a = kFloat64, .trans_a = true, .trans_b = true},
                  {.m = 65, .n = 10, .k = 20, .a = kUInt8, .y = kInt32, .offset_b = 7},
                  {.m = 10, .n = 10, .k = 0, .a = kBFloat16, .bias = true},
                  {.m = 2, .n = 3, .k = 700, .a = kFloat16, .trans_b = true}});
  for (Trial& trial : trials) trial.work().reproducible = true;
  EXPECT_OK(RunAll(backend(), std::move(trials)));
}

TEST_P(BackendTest, LargeGemmsInEachFormThatCublasTakes) {
  std::vector<GemmSample> samples = {
      {.a = kInt8, .y = kInt32, .trans_b = true},
      {.a = kInt8, .y = kInt32, .trans_b = true, .beta = 1, .activation = Activation::kRelu},
      {.a = kFloat16, .y = kFloat32},
      {.a = kFloat32, .y = kBFloat16},
      {.a = kFloat16, .skip = 1},
  };
  for (GemmSample& sample : samples) sample.m = sample.n = sample.k = 128;
  EXPECT_OK(RunAll(backend(), TrialsOf(GemmTrial, samples)));
}

TEST_P(BackendTest, ABiasOnEachLayoutAndAlignmentTo16Bytes) {
  std::vector<GemmSample> samples;
  for (const DType dtype : {kFloat64, kFloat32, kFloat16, kBFloat16}) {
    for (const int layout : {0, 1, 2, 3}) {
      samples.push_back({.m = layout == 0 ? 1 : 8,
                         .n = 24,
                         .k = 16,
                         .a = dtype,
                         .trans_a = layout >= 2,
                         .trans_b = layout % 2 == 1,
                         .padding = 8,
                         .skip = 16 / SizeOf(dtype),
                         .alpha = -1.5,
                         .bias = true,
                         .specials = layout == 3});
    }
  }
  AsIfLarge stream(backend().stream(0));
  std::vector<Trial> trials = TrialsOf(GemmTrial, samples);
  EXPECT_OK(RunTrials(stream, trials));
}

TEST_P(BackendTest, Tf32IsUsedOnlyOnRequest) {
  // Its last bit is the 13th of the mantissa, of which TF32 keeps 10.
  constexpr double kValue = 1 + 0x1p-13;
  auto trials = TrialsOf<GemmSample>(GemmTrial, {2, {.m = 16, .n = 16, .k = 16}});
  std::vector<Work*> batch;
  for (Trial& trial : trials) {
    for (float& a : trial.work().inputs[0].as<float>()) a = kValue;
    for (float& b : trial.work().inputs[1].as<float>()) b = 1;
    batch.push_back(&trial.work());
  }
  std::get<Gemm>(batch[1]->steps[0]).groups[0].allow_tf32 = true;
  backend().stream(0).Run(batch, [] {});
  ASSERT_OK(batch[0]->status);
  ASSERT_OK(batch[1]->status);
  EXPECT_THAT(batch[0]->outputs[0].as<float>()[0], 16 * kValue);
  EXPECT_THAT(batch[1]->outputs[0].as<float>()[0], testing::AnyOf(16, 16 * kValue));
}

TEST_P(BackendTest, LongRowsOfBlocksInSharedAndBatchedPatterns) {
  const PatternSample shared = {3, 150, 1, Fill::kSkewed, 1, /*block_rows=*/2, /*block_cols=*/3};
  const PatternSample batched = {3, 300, 1, Fill::kSkewed, /*members=*/2};
  const PatternSample wide = {2, 3, 1, Fill::kSkewed, 1, /*block_rows=*/1, /*block_cols=*/200};
  const std::vector<ProductSample> products = {
      {.pattern = shared, .width = 8, .repeat = 3, .beta = 2},
      {.pattern = batched, .width = 3, .dtype = kFloat64, .shared_b = true},
      {.pattern = batched, .width = 8, .padding = 4, .specials = true},
      {.pattern = wide, .width = 8, .dtype = kFloat16},
      {.pattern = {3, 4, 2, Fill::kRagged, 2, 4, 4}, .width = 8, .beta = 1},
  };
  EXPECT_OK(RunAll(backend(), TrialsOf(SddmmTrial, products)));
  EXPECT_OK(RunAll(backend(), TrialsOf(SpmmTrial, products)));
  EXPECT_OK(RunAll(
      backend(),
      TrialsOf<AttentionSample>(
          AttentionTrial,
          {{.pattern = shared, .batch = 2, .heads = 2, .depth = 4, .value_depth = 8},
           {.pattern = batched, .batch = 2, .heads = 3, .depth = 3, .value_depth = 40},
           {.pattern = wide, .depth = 8, .value_depth = 8, .key_keep = true, .specials = true}})));
}

TEST_P(BackendTest, AttentionOverALongRowWhoseKeysAreAllExcluded) {
  auto trials = TrialsOf<AttentionSample>(
      AttentionTrial, {{.pattern = {2, 400, 1, Fill::kSkewed}, .key_keep = true}});
  for (uint8_t& keep : trials[0].work().inputs.back().as<uint8_t>()) keep = 0;
  EXPECT_OK(RunAll(backend(), std::move(trials)));
}

TEST_P(BackendTest, ReductionsOverManyPieces) {
  const std::vector<SegmentSample> segments = {
      {.pattern = {4, 300, 1, Fill::kSkewed}, .width = 3, .specials = true},
      {.pattern = {.rows = 2, .row_length = 5000}, .uniform = true, .width = 2},
  };
  EXPECT_OK(RunAll(backend(), TrialsOf(SoftmaxTrial, segments)));
  EXPECT_OK(RunAll(backend(), TrialsOf(SoftmaxGradTrial, segments)));
  EXPECT_OK(RunAll(backend(), TrialsOf<SumSample>(SumTrial, {{.outer = 2, .length = 70'001},
                                                             {.length = 3000, .inner = 3}})));
}

TEST_P(BackendTest, WorkWithNothingToDownloadSucceeds) {
  Trial trial = MapTrial({.shape = {8}}, 0);
  std::get<Map>(trial.work().steps[0]).y.data = trial.Scratch(kFloat32, 8);
  trial.work().outputs.clear();
  EXPECT_OK(RunAlone(backend(), trial.work()));
  EXPECT_EQ(backend().memory_in_use(), 0);
  Work nothing;
  EXPECT_OK(RunAlone(backend(), nothing));
}

}  // namespace
}  // namespace matlane::kernels
