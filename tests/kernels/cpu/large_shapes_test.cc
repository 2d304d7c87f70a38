// Shapes that cross the CPU backend's limits on batches, panels, tiles and threads. These join the
// shared suite, so they too run on every target.

#include <limits>
#include <vector>

#include "kernels/check/samples.h"
#include "tensor/scalar.h"
#include "tests/kernels/backend_suite.h"
#include "tests/support/status_matchers.h"

namespace matlane::kernels {
namespace {

using enum DType;
using Fill = PatternSample::Fill;
using Function = MapFunction;

// Runs the samples as one batch.
template <typename Sample>
void Check(Backend& backend, Trial (*make)(const Sample&, uint64_t),
           const std::vector<Sample>& samples) {
  std::vector<Trial> trials;
  trials.reserve(samples.size());
  for (const Sample& sample : samples) trials.push_back(make(sample, trials.size()));
  EXPECT_OK(RunTrials(backend.stream(0), trials));
}

// One dtype that is computed in place, and one that is converted.
template <typename Sample>
void CheckWideAndHalf(Backend& backend, Trial (*make)(const Sample&, uint64_t),
                      std::vector<Sample> samples) {
  for (DType dtype : {kFloat32, kBFloat16}) {
    for (Sample& sample : samples) sample.dtype = dtype;
    Check(backend, make, samples);
  }
}

std::vector<GemmSample> WithAllTransposes(const std::vector<GemmSample>& shapes) {
  std::vector<GemmSample> samples;
  for (GemmSample sample : shapes) {
    for (int transposes = 0; transposes < 4; ++transposes) {
      sample.trans_a = transposes & 1;
      sample.trans_b = transposes & 2;
      samples.push_back(sample);
    }
  }
  return samples;
}

TEST_P(BackendTest, GemmWithEveryRemainderOfTheRegisterTile) {
  std::vector<GemmSample> samples;
  for (int64_t m = 1; m <= 13; ++m) {
    for (int64_t n = 1; n <= 33; ++n) {
      samples.push_back({.m = m, .n = n, .k = 3, .a = n % 2 == m % 2 ? kFloat32 : kFloat64});
      samples.push_back({.m = m, .n = n, .k = 3, .a = kInt8, .y = kInt32});
    }
  }
  for (int64_t n = 34; n <= 129; ++n) {
    for (DType a : {kFloat64, kFloat32, kFloat16, kInt8}) {
      samples.push_back({.m = 7, .n = n, .k = 3, .a = a, .trans_b = n % 3 == 0});
      if (a == kInt8) samples.back().y = kInt32;
    }
  }
  Check(backend(), GemmTrial, samples);
}

TEST_P(BackendTest, GemmAcrossBlocksAndTiles) {
  for (DType a : {kFloat64, kFloat32, kFloat16, kInt8}) {
    std::vector<GemmSample> samples = WithAllTransposes({
        {.m = 19, .n = 37, .k = 531, .beta = 1},  // Packed, in several blocks of depth.
        {.m = 18, .n = 1050, .k = 9},             // ... and of columns, with an odd depth.
        {.m = 97, .n = 35, .k = 259},             // Too many rows for flat blocks.
        {.m = 530, .n = 21, .k = 9},              // Several tiles and blocks of rows.
        {.m = 3, .n = 600, .k = 43, .skip = 1},   // Streamed, or dot products.
        {.m = 2, .n = 9, .k = 8301},              // Dot products in slices.
        {.m = 45, .n = 3, .k = 65, .bias = true},
    });
    for (GemmSample& sample : samples) {
      sample.a = a;
      if (a == kInt8) sample.y = kInt32;
    }
    Check(backend(), GemmTrial, samples);
  }
}

TEST_P(BackendTest, GemmOfSmallBatchesInWholeTiles) {
  std::vector<GemmSample> samples;
  for (int64_t m = 7; m <= 24; ++m) {
    for (int64_t n : {8, 16, 32, 64, 96}) {
      samples.push_back({.m = m, .n = n, .k = m - 2, .count = 3, .a = m % 3 ? kFloat32 : kFloat64});
      samples.push_back({.m = m, .n = n, .k = 9, .count = 2, .trans_a = true, .bias = true});
    }
  }
  Check(backend(), GemmTrial, samples);
}

TEST_P(BackendTest, GemmWhoseDepthIsSharedAmongThreads) {
  for (DType a : {kFloat64, kFloat32, kFloat16, kBFloat16}) {
    Check<GemmSample>(backend(), GemmTrial,
                      {{.n = 701, .k = 1003, .a = a, .specials = true},
                       {.n = 701, .k = 1003, .a = a, .b = kInt8, .alpha = 2},
                       {.m = 5, .n = 530, .k = 1003, .a = a, .beta = 1, .bias = true},
                       {.m = 9, .n = 330, .k = 1203, .a = a, .trans_a = true}});
  }
}

TEST_P(BackendTest, GemmRoundsHalfResultsAsItStoresThem) {
  for (DType a : {kFloat16, kBFloat16}) {
    Check(backend(), GemmTrial,
          WithAllTransposes({{.m = 50, .n = 83, .k = 300, .a = a, .specials = true},
                             {.m = 37, .n = 64, .k = 37, .count = 5, .a = a, .interleaved_y = true},
                             {.m = 2, .n = 70, .k = 40, .a = a},
                             {.m = 1, .n = 70, .k = 40, .a = a}}));
  }
}

TEST_P(BackendTest, GemmWithRowsThatShareCacheSets) {
  Check(backend(), GemmTrial,
        WithAllTransposes({{.m = 128, .n = 128, .k = 128, .padding = 384, .alpha = 0.5},
                           {.m = 13, .n = 130, .k = 512, .alpha = 0, .specials = true}}));
}

TEST_P(BackendTest, GemmOfFewRowsWithEightBitWeights) {
  Check(
      backend(), GemmTrial,
      WithAllTransposes({{.m = 2, .n = 301, .k = 70, .b = kInt8},
                         {.m = 2, .n = 301, .k = 70, .a = kBFloat16, .b = kInt8, .offset_b = 5}}));
}

TEST_P(BackendTest, GemmOfEightBitOperandsWithEverySignAndOffset) {
  std::vector<GemmSample> samples;
  for (DType a : {kInt8, kUInt8}) {
    for (DType b : {kInt8, kUInt8}) {
      for (int32_t above_lowest : {0, 128, 255}) {
        const int64_t i = std::ssize(samples);
        samples.push_back({.m = 33 + i, .n = 59 + i, .k = i % 3 == 0 ? 513 + i : 61 + i});
        GemmSample& sample = samples.back();
        sample.a = a;
        sample.b = b;
        sample.y = kInt32;
        sample.offset_a = (a == kInt8 ? -128 : 0) + above_lowest;
        sample.offset_b = (b == kInt8 ? 127 : 255) - above_lowest / 2;
      }
    }
  }
  samples.push_back(samples.back());
  samples.back().k = 1024;  // Two blocks of the greatest depth.
  Check(backend(), GemmTrial, WithAllTransposes(samples));
}

TEST_P(BackendTest, StacksDeeperThanOneCopyAccumulate) {
  GemmSample bytes = {
      .m = 8, .n = 33, .k = 1100, .count = 12, .a = kUInt8, .b = kInt8, .y = kInt32};
  bytes.offset_a = 3;
  bytes.offset_b = -7;
  std::vector<GemmSample> samples = {bytes, {.m = 2, .n = 5, .k = 25'000, .count = 2}};
  samples.back().trans_b = true;
  for (GemmSample& sample : samples) sample.shared_b = true;
  Check(backend(), GemmTrial, samples);
}

TEST_P(BackendTest, GemmEpilogueInParts) {
  const GemmSample wide = {.m = 9, .n = 1100, .k = 2, .beta = 2, .bias = true, .scale = true};
  std::vector<GemmSample> samples(3, wide);
  samples[1].a = kBFloat16;
  samples[2].a = kUInt8;
  samples[2].y = kFloat32;
  samples.push_back({.m = 600, .n = 600, .k = 0, .a = kFloat16});  // Quick, but exceeds a tile.
  samples.push_back({.m = 2, .n = 3, .k = 70'000, .a = kUInt8, .y = kFloat32, .offset_a = 255});
  Check(backend(), GemmTrial, samples);
}

TEST_P(BackendTest, GemmsThatShareOneBAreStacked) {
  for (DType a : {kFloat32, kFloat16}) {
    // More rows than one stack holds, and more depth than it copies at once.
    std::vector<Trial> trials;
    trials.push_back(
        GemmTrial({.m = 5, .n = 40, .k = 1100, .count = 21, .a = a, .shared_b = true}, 0));
    trials.push_back(GemmTrial({.m = 1, .n = 40, .k = 1100, .a = a, .alpha = 2, .bias = true}, 1));
    trials.push_back(GemmTrial({.m = 2, .n = 40, .k = 1100, .a = a, .y = kFloat32, .beta = 1}, 2));
    const auto b_of = [](Trial& trial) -> MatrixView& {
      return std::get<Gemm>(trial.work().steps[0]).groups[0].b;
    };
    for (Trial& trial : trials) b_of(trial) = b_of(trials[0]);
    trials.push_back(GemmTrial({.n = 8300, .k = 3, .count = 2, .a = a, .shared_b = true}, 3));
    EXPECT_OK(RunTrials(backend().stream(0), trials));
  }
}

const PatternSample kManyShortRows = {.rows = 20'000, .cols = 90, .row_length = 2, .members = 2};
const PatternSample kLongRows = {.rows = 70, .cols = 200, .row_length = 50, .fill = Fill::kBanded};
// Wide enough to be prefetched.
const PatternSample kFarShortRows = {.rows = 60, .cols = 9000};
const PatternSample kFarLongRows = {.rows = 9, .cols = 34'000, .row_length = 90};
const PatternSample kRowPastABatch = {.rows = 5, .cols = 33'000, .fill = Fill::kSkewed};
// The second has two runs in most rows, and empty rows among them.
const PatternSample kBand = {.rows = 150, .cols = 260, .row_length = 130, .fill = Fill::kBanded};
const PatternSample kBandAndGlobals = {
    .rows = 293, .cols = 400, .row_length = 330, .fill = Fill::kBanded, .global_cols = 40};
const PatternSample kBlocksPastAPanel = {2, 3, 1, Fill::kSkewed, 1, 35, 70};
const PatternSample kSmallBlocks = {5, 40, 9, Fill::kRagged, 2, 4, 4};
const PatternSample kFewBlocks = {2, 2, 1, Fill::kSkewed, 1, 3, 2};

TEST_P(BackendTest, SparseProductsAcrossBatchesAndPanels) {
  std::vector<ProductSample> samples = {
      {.pattern = kManyShortRows, .width = 9},
      {.pattern = {.rows = 900, .cols = 50}, .width = 8, .repeat = 5},
      {.pattern = kLongRows, .width = 127},  // A strip of every size.
      {.pattern = kFarShortRows, .width = 17},
      {.pattern = kFarLongRows, .width = 17},
      {.pattern = kRowPastABatch, .width = 20, .beta = 1},
      {.pattern = kBlocksPastAPanel, .width = 13, .alpha = 2, .beta = -1},
      {.pattern = kSmallBlocks, .width = 127, .specials = true},
      {.pattern = kFewBlocks, .width = 1100, .beta = 1},
      {.pattern = {.rows = 2, .cols = 2, .row_length = 1}, .width = 140'000},  // No batch fits.
  };
  CheckWideAndHalf(backend(), SddmmTrial, samples);
  CheckWideAndHalf(backend(), SpmmTrial, samples);
}

TEST_P(BackendTest, SparseProductsAtWidthsThatStayInRegisters) {
  std::vector<ProductSample> samples;
  for (int64_t width : {2, 4, 8, 16, 32, 64, 128, 256}) {
    samples.push_back({.pattern = kFarShortRows, .width = width, .specials = true});
    samples.push_back({.pattern = {.rows = 20, .cols = 99, .row_length = 30}, .width = width});
    samples.push_back({.pattern = {21, 140, 130, Fill::kBanded}, .width = width});
  }
  CheckWideAndHalf(backend(), SddmmTrial, samples);
  CheckWideAndHalf(backend(), SpmmTrial, samples);
}

TEST_P(BackendTest, SparseProductsOverBands) {
  const std::vector<ProductSample> samples = {
      {.pattern = kBand, .width = 19, .repeat = 2, .alpha = 2, .beta = -1},
      {.pattern = kBandAndGlobals, .width = 5, .specials = true},
      {.pattern = {20, 140, 130, Fill::kBanded, 2}, .width = 530, .beta = 1},
      {.pattern = {48, 130 * 33, 32, Fill::kStriped}, .width = 2},  // More runs than a band holds.
  };
  CheckWideAndHalf(backend(), SddmmTrial, samples);
  CheckWideAndHalf(backend(), SpmmTrial, samples);
}

TEST_P(BackendTest, AttentionOverBands) {
  CheckWideAndHalf<AttentionSample>(
      backend(), AttentionTrial,
      {{.pattern = kBand, .batch = 2, .heads = 2, .depth = 7, .value_depth = 9, .key_keep = true},
       {.pattern = kBandAndGlobals, .depth = 4, .value_depth = 3, .scale = 40},
       {.pattern = kBandAndGlobals, .depth = 4, .value_depth = 3, .specials = true},
       {.pattern = {20, 140, 130, Fill::kBanded}, .depth = 3, .value_depth = 530}});
}

// Column 100 is a gap in some rows of a band and an entry in others.
TEST_P(BackendTest, InfinityInABandsGapReachesOnlyTheRowsThatHoldItsColumn) {
  constexpr int64_t kWidth = 3;
  const auto plant = [](const void* rows) {
    StoreScalar(const_cast<void*>(rows), kFloat32, 100 * kWidth,
                std::numeric_limits<double>::infinity());
  };
  const AttentionSample attention = {.pattern = kBand, .depth = kWidth, .value_depth = kWidth};
  std::vector<Trial> trials;
  trials.push_back(SpmmTrial({.pattern = kBand, .width = kWidth, .beta = 1}, 0));
  plant(std::get<Spmm>(trials.back().work().steps[0]).b.data);
  trials.push_back(AttentionTrial(attention, 1));
  plant(std::get<Attention>(trials.back().work().steps[0]).v);
  trials.push_back(AttentionTrial(attention, 2));
  plant(std::get<Attention>(trials.back().work().steps[0]).k);
  EXPECT_OK(RunTrials(backend().stream(0), trials));
}

TEST_P(BackendTest, SparseResultsTooLargeForTheCache) {
  const PatternSample tall = {.rows = 17'000, .cols = 50, .row_length = 1};
  // Only the first width fills whole cache lines.
  Check<ProductSample>(backend(), SpmmTrial,
                       {{.pattern = tall, .width = 80}, {.pattern = tall, .width = 67}});
  Check<AttentionSample>(backend(), AttentionTrial,
                         {{.pattern = tall, .heads = 2, .value_depth = 32}});
}

TEST_P(BackendTest, AttentionAcrossBatchesAndPanels) {
  CheckWideAndHalf<AttentionSample>(
      backend(), AttentionTrial,
      {{.pattern = kManyShortRows, .batch = 2, .heads = 2, .depth = 3, .key_keep = true},
       {.pattern = kLongRows, .depth = 16, .value_depth = 24},
       {.pattern = kRowPastABatch, .depth = 4, .value_depth = 9, .scale = 40, .key_keep = true},
       {.pattern = kBlocksPastAPanel, .heads = 2, .depth = 5, .value_depth = 5, .specials = true},
       {.pattern = kFewBlocks, .depth = 600, .value_depth = 600, .scale = 0.05},
       {.pattern = {3, 3, 0, Fill::kRagged, 1, 2, 2}, .depth = 2}});  // Empty rows of blocks.
}

TEST_P(BackendTest, AttentionIgnoresAFirstPanelOfMinusInfinity) {
  Trial trial = AttentionTrial({.pattern = {1, 33'000, 1, Fill::kSkewed}, .value_depth = 3}, 0);
  const auto& op = std::get<Attention>(trial.work().steps[0]);
  StoreScalar(op.q.address, kFloat32, 0, 1.0);
  std::fill_n(reinterpret_cast<float*>(op.k.address), 200, -std::numeric_limits<float>::infinity());
  EXPECT_OK(RunTrials(backend().stream(0), {&trial, 1}));
}

TEST_P(BackendTest, SoftmaxAcrossBatchesAndStrips) {
  const std::vector<SegmentSample> samples = {
      {.pattern = {.rows = 9000, .cols = 90}, .specials = true},
      {.pattern = {.rows = 5000, .row_length = 3}, .uniform = true},
      {.pattern = {.rows = 40, .cols = 2000, .row_length = 400}, .specials = true},
      {.pattern = {.rows = 2, .row_length = 70'001}, .uniform = true, .range = 100},
      {.pattern = {.rows = 5, .row_length = 70'001}, .uniform = true, .specials = true},
      {.pattern = {.rows = 6, .cols = 60, .row_length = 20}, .width = 531},
      {.pattern = {.rows = 2, .row_length = 3000}, .uniform = true, .width = 3},
  };
  CheckWideAndHalf(backend(), SoftmaxTrial, samples);
  CheckWideAndHalf(backend(), SoftmaxGradTrial, samples);
}

TEST_P(BackendTest, MapsAcrossTiles) {
  std::vector<MapSample> samples = {
      {.chain = {Function::kGelu}, .shape = {90'001}, .range = 15},
      {.chain = {Function::kScale}, .shape = {70, 131}, .parameter = 3, .transposed_y = true},
      {.chain = {Function::kAdd}, .shape = {3, 70, 131}, .transposed_a = true},
      {.chain = {Function::kMultiply}, .shape = {3, 5000}, .broadcast_axis = 0},
      {.chain = {Function::kMultiply}, .shape = {700, 9}, .broadcast_axis = 1},
      {.chain = {Function::kAdd}, .shape = {70'003}},
      {.chain = {Function::kMultiply, Function::kRelu, Function::kMultiply},
       .shape = {3, 70, 131},
       .parameter = 2,
       .transposed_a = true,
       .broadcast_axis = 1},
      {.shape = {70'003}, .y = kFloat16},
      {.shape = {1, 1}},
  };
  CheckWideAndHalf(backend(), MapTrial, samples);
  samples.clear();
  for (DType dtype : {kInt8, kFloat16, kInt32, kFloat64}) {
    samples.push_back({.shape = {2, 131, 150}, .dtype = dtype, .transposed_a = true});
    samples.push_back({.shape = {3, 3000}, .dtype = dtype, .y = kFloat32, .transposed_a = true});
  }
  Check(backend(), MapTrial, samples);
}

TEST_P(BackendTest, MapIntoEveryOtherElement) {
  Trial trial = MapTrial({.chain = {Function::kRelu}, .shape = {5000, 2}}, 0);
  Map column = std::get<Map>(trial.work().steps[0]);
  column.shape[1] = 1;
  trial.work().steps = {column};
  column.a.data = column.a.data.Advanced(sizeof(float));
  column.y.data = column.y.data.Advanced(sizeof(float));
  trial.work().steps.emplace_back(column);
  EXPECT_OK(RunTrials(backend().stream(0), {&trial, 1}));
}

TEST_P(BackendTest, CastsToBytesRoundTiesToEven) {
  Trial trial = MapTrial({.shape = {300}, .y = kInt8}, 0);
  void* x = std::get<Map>(trial.work().steps[0]).a.data.address;
  for (int i = 0; i < 300; ++i) StoreScalar(x, kFloat32, i, i - 149.5);
  EXPECT_OK(RunTrials(backend().stream(0), {&trial, 1}));
}

TEST_P(BackendTest, GatherAcrossPieces) {
  Check<GatherSample>(
      backend(), GatherTrial,
      {{.count = 50'000}, {.count = 2000, .width = 40}, {.count = 7, .width = 40'000}});
}

TEST_P(BackendTest, ReductionsAcrossSlices) {
  CheckWideAndHalf<SumSample>(backend(), SumTrial,
                              {{.outer = 3, .length = 70'001},
                               {.outer = 9000, .length = 3},
                               {.outer = 2, .length = 0},
                               {.outer = 2, .length = 21, .inner = 2100},
                               {.length = 5000, .inner = 3},
                               {.length = 3001, .inner = 70, .specials = true}});
  CheckWideAndHalf<LayerNormSample>(
      backend(), LayerNormTrial,
      {{.rows = 900, .width = 70}, {.rows = 3, .width = 9001}, {.width = 4097, .affine = false}});
}

}  // namespace
}  // namespace matlane::kernels
