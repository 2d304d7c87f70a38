#include "tests/kernels/backend_suite.h"

#include <limits>
#include <vector>

#include "kernels/check/samples.h"
#include "kernels/check/self_check.h"
#include "tensor/scalar.h"
#include "tests/support/status_matchers.h"

namespace matlane::kernels {
namespace {

using enum DType;
using Fill = PatternSample::Fill;
using Function = MapFunction;

constexpr DType kFloats[] = {kFloat64, kFloat32, kFloat16, kBFloat16};
constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Runs each trial alone, then all of them as one batch.
template <typename Sample>
void Check(Backend& backend, Trial (*make)(const Sample&, uint64_t),
           const std::vector<Sample>& samples) {
  std::vector<Trial> trials;
  for (const Sample& sample : samples) {
    trials.push_back(make(sample, trials.size()));
    EXPECT_OK(RunTrials(backend.stream(0), {&trials.back(), 1})) << "alone";
  }
  EXPECT_OK(RunTrials(backend.stream(0), trials)) << "in one batch";
}

template <typename Sample>
void CheckFloats(Backend& backend, Trial (*make)(const Sample&, uint64_t),
                 std::vector<Sample> samples, DType Sample::*field = &Sample::dtype) {
  for (DType dtype : kFloats) {
    for (Sample& sample : samples) sample.*field = dtype;
    Check(backend, make, samples);
  }
}

void Overwrite(const void* data, DType dtype, int64_t count, double value) {
  for (int64_t i = 0; i < count; ++i) StoreScalar(const_cast<void*>(data), dtype, i, value);
}

template <typename Primitive>
Primitive& StepOf(Trial& trial) {
  return std::get<Primitive>(trial.work().steps[0]);
}

void ExpectAll(Backend& backend, Trial& trial, DType dtype, double expected) {
  trial.Poison();
  ASSERT_OK(RunAlone(backend, trial.work()));
  const Buffer& output = trial.work().outputs[0];
  for (int64_t i = 0; i < output.size() / SizeOf(dtype); ++i) {
    ASSERT_EQ(LoadScalar(output.data(), dtype, i), expected) << trial.name() << " at " << i;
  }
}

TEST_P(BackendTest, PassesTheSelfCheck) { EXPECT_OK(SelfCheck(backend())); }

TEST_P(BackendTest, GemmShapes) {
  std::vector<GemmSample> samples;
  for (GemmSample sample : std::vector<GemmSample>{
           {.m = 1, .n = 1, .k = 1},
           {.m = 3, .n = 5, .k = 0, .beta = 0.25},             // An empty sum still adds c.
           {.m = 3, .n = 5, .k = 0},                           // ... or writes zeros.
           {.m = 16, .n = 16, .k = 16, .count = 5},            // Whole vectors and tiles.
           {.m = 7, .n = 19, .k = 13, .count = 3, .skip = 1},  // Remainders, misaligned.
           {.m = 1, .n = 70, .k = 300},                        // Vector times matrix.
           {.m = 70, .n = 1, .k = 300},                        // Matrix times vector.
           {.m = 9, .n = 8, .k = 8, .count = 4, .shared_b = true, .padding = 3},
           {.m = 5, .n = 8, .k = 8, .count = 3, .interleaved_y = true},
           {.m = 4, .n = 6, .k = 8, .padding = -3},  // Rows overlap, which BLAS refuses.
           {.m = 4, .n = 6, .k = 8, .padding = -8},  // A leading dimension of 0.
           {.m = 6, .n = 9, .k = 7, .specials = true},
           {.m = 6, .n = 9, .k = 7, .alpha = 0, .specials = true},  // BLAS would skip the NaN.
       }) {
    for (int transposes = 0; transposes < 4; ++transposes) {
      sample.trans_a = transposes & 1;
      sample.trans_b = transposes & 2;
      samples.push_back(sample);
    }
  }
  CheckFloats(backend(), GemmTrial, samples, &GemmSample::a);
}

TEST_P(BackendTest, GemmLargeEnoughForLibrariesAndThreads) {
  CheckFloats<GemmSample>(
      backend(), GemmTrial,
      {{.m = 150, .n = 130, .k = 140, .trans_a = true, .alpha = -2, .beta = 0.5, .bias = true},
       {.m = 130, .n = 150, .k = 140, .trans_b = true, .alpha = 0, .specials = true}},
      &GemmSample::a);
}

TEST_P(BackendTest, GemmEpilogues) {
  std::vector<GemmSample> samples;
  for (GemmSample sample : std::vector<GemmSample>{
           {.alpha = -1.5, .beta = 2},
           {.beta = 1, .broadcast_c_rows = true},
           {.beta = 1, .broadcast_c_cols = true},
           {.beta = 3, .broadcast_c_rows = true, .broadcast_c_cols = true},
           {.bias = true, .activation = Activation::kRelu, .specials = true},
           {.beta = 1, .bias = true, .scale = true, .activation = Activation::kGelu},
       }) {
    sample.count = 2;
    sample.m = 9;
    sample.n = 21;
    sample.k = 12;
    samples.push_back(sample);
  }
  CheckFloats(backend(), GemmTrial, samples, &GemmSample::a);
  for (DType half : {kFloat16, kBFloat16}) {
    for (auto [a, y] : {std::pair{half, kFloat32}, {kFloat32, half}, {half, half}}) {
      for (GemmSample& sample : samples) {
        sample.a = a;
        sample.y = y;
        sample.float32_addends = true;
      }
      Check(backend(), GemmTrial, samples);
    }
  }
}

TEST_P(BackendTest, GemmWithEightBitOperands) {
  std::vector<GemmSample> samples;
  for (GemmSample shape : std::vector<GemmSample>{
           {.m = 8, .n = 16, .k = 32, .count = 2, .trans_b = true},
           {.m = 5, .n = 19, .k = 37, .trans_a = true, .skip = 1, .beta = 1, .bias = true},
           {.m = 1, .n = 40, .k = 70, .offset_a = 3, .offset_b = 100},
           {.m = 6, .n = 9, .k = 0, .beta = 1, .activation = Activation::kRelu},
       }) {
    const auto add = [&](DType a, DType b, DType y) {
      GemmSample& sample = samples.emplace_back(shape);
      sample.a = a;
      sample.b = b;
      sample.y = y;
      if (IsFloat(a)) sample.offset_a = 0;
      if (IsFloat(b)) sample.offset_b = 0;
      if (y != kInt32) sample.alpha = 1.0 / 256;
      sample.scale = y != kInt32;
    };
    for (DType a : {kInt8, kUInt8}) {
      for (DType b : {kInt8, kUInt8}) {
        for (DType y : {kInt32, kFloat32, kFloat16}) add(a, b, y);
      }
      add(a, kFloat16, kFloat32);
    }
    for (DType a : kFloats) add(a, kInt8, a);
  }
  Check(backend(), GemmTrial, samples);
}

TEST_P(BackendTest, EightBitSumsDoNotSaturateAndInt32Wraps) {
  for (auto [k, expected] : {std::pair{64, 2'072'640}, {70'000, -2'028'017'296}}) {
    const int64_t side = k == 64 ? 64 : 1;
    Trial trial =
        GemmTrial({.m = side, .n = side, .k = k, .a = kUInt8, .b = kInt8, .y = kInt32}, 0);
    Overwrite(StepOf<Gemm>(trial).groups[0].a.data, kUInt8, side * k, 255);
    Overwrite(StepOf<Gemm>(trial).groups[0].b.data, kInt8, side * k, 127);
    ExpectAll(backend(), trial, kInt32, expected);
  }
}

TEST_P(BackendTest, GemmWithMoreThan65535Members) {
  Check<GemmSample>(backend(), GemmTrial,
                    {{.m = 2, .n = 2, .k = 2, .count = 65'537, .a = kFloat16}});
}

TEST_P(BackendTest, EqualGemmsFromManyCallsKeepTheirOwnOperandsAndScalars) {
  std::vector<GemmSample> samples(24, {.m = 8, .n = 8, .k = 8});
  samples[5].alpha = 2;
  samples[9].trans_b = true;
  CheckFloats(backend(), GemmTrial, samples, &GemmSample::a);
}

TEST_P(BackendTest, HalfSumsAreKeptInFloat32) {
  Trial gemm = GemmTrial({.k = 3000, .a = kFloat16}, 0);
  Overwrite(StepOf<Gemm>(gemm).groups[0].a.data, kFloat16, 3000, 1);
  Overwrite(StepOf<Gemm>(gemm).groups[0].b.data, kFloat16, 3000, 1);
  ExpectAll(backend(), gemm, kFloat16, 3000);

  Trial spmm = SpmmTrial({.pattern = {.cols = 3000, .fill = Fill::kSkewed}, .dtype = kFloat16}, 0);
  Overwrite(StepOf<Spmm>(spmm).values, kFloat16, 3000, 1);
  Overwrite(StepOf<Spmm>(spmm).b.data, kFloat16, 3000, 1);
  ExpectAll(backend(), spmm, kFloat16, 3000);

  Trial sddmm = SddmmTrial({.width = 3000, .dtype = kFloat16}, 0);
  Overwrite(StepOf<Sddmm>(sddmm).a.data, kFloat16, 3000, 1);
  Overwrite(StepOf<Sddmm>(sddmm).b.data, kFloat16, 3000, 1);
  ExpectAll(backend(), sddmm, kFloat16, 3000);
}

const PatternSample kRagged = {.rows = 23, .cols = 31};
const PatternSample kBatched = {.rows = 7, .cols = 9, .members = 3};
// One row long enough to be cut into pieces.
const PatternSample kSkewed = {.rows = 9, .cols = 1300, .row_length = 1, .fill = Fill::kSkewed};
const PatternSample kBanded = {.rows = 50, .cols = 56, .row_length = 37, .fill = Fill::kBanded};
const PatternSample kOddBlocks = {3, 5, 2, Fill::kRagged, 2, /*block_rows=*/2, /*block_cols=*/3};
const PatternSample kSquareBlocks = {3, 4, 2, Fill::kRagged, 1, 16, 16};

std::vector<ProductSample> ProductSamples() {
  std::vector<ProductSample> samples = {
      {.pattern = kBatched, .width = 8, .alpha = -2, .beta = 0.5},
      {.pattern = kBatched, .width = 8, .shared_b = true, .broadcast_c_rows = true, .beta = 1},
      {.pattern = kRagged, .width = 16, .repeat = 3, .beta = 1},
      {.pattern = kRagged, .width = 5, .repeat = 2, .shared_values = true},
      {.pattern = kRagged, .width = 16, .padding = 3, .skip = 1},
      {.pattern = kRagged, .width = 12, .specials = true},
      {.pattern = kRagged, .width = 12, .alpha = 0, .specials = true},
      {.pattern = kSkewed, .width = 16, .beta = 2},
      {.pattern = kBanded, .width = 32},
      {.pattern = kBanded, .width = 16, .specials = true},  // Absent entries are not zeros.
      {.pattern = kOddBlocks, .width = 11, .alpha = 3, .beta = 1},
      {.pattern = kSquareBlocks, .width = 32, .repeat = 2},
  };
  for (int64_t width : {1, 3, 16, 33, 64, 128, 260}) samples.push_back({kRagged, width});
  return samples;
}

TEST_P(BackendTest, Sddmm) {
  std::vector<ProductSample> samples = ProductSamples();
  samples.push_back({.pattern = kRagged, .width = 0, .alpha = 3, .beta = 0.25});
  CheckFloats(backend(), SddmmTrial, samples);
}

TEST_P(BackendTest, Spmm) {
  std::vector<ProductSample> samples = ProductSamples();
  samples.push_back({.pattern = {.rows = 2, .cols = 3, .fill = Fill::kEmpty}, .width = 4});
  samples.push_back({.pattern = {.rows = 2, .cols = 0, .fill = Fill::kEmpty}, .beta = 0.5});
  CheckFloats(backend(), SpmmTrial, samples);
}

TEST_P(BackendTest, SpmmWiderThanAGridDimension) {
  Check<ProductSample>(backend(), SpmmTrial, {{.pattern = {2, 2, 1}, .width = 1'048'561}});
}

std::vector<SegmentSample> SegmentSamples() {
  return {
      {.pattern = {}},
      {.pattern = kRagged},
      {.pattern = kRagged, .skip = 1, .specials = true},
      {.pattern = kBanded, .specials = true},
      {.pattern = kSkewed},
      {.pattern = {3, 9000, 1, Fill::kSkewed}},
      {.pattern = kRagged, .range = 300},  // exp would overflow without the maximum.
      {.pattern = kBanded, .range = 300},
      {.pattern = kRagged, .width = 3, .specials = true},
      {.pattern = kBatched, .width = 37},
      {.pattern = {.rows = 5, .row_length = 67}, .uniform = true},
      {.pattern = {.rows = 40, .row_length = 2}, .uniform = true},
      {.pattern = {.rows = 3, .row_length = 6}, .uniform = true, .width = 20},
  };
}

TEST_P(BackendTest, Softmax) { CheckFloats(backend(), SoftmaxTrial, SegmentSamples()); }

TEST_P(BackendTest, SoftmaxGrad) { CheckFloats(backend(), SoftmaxGradTrial, SegmentSamples()); }

TEST_P(BackendTest, SoftmaxOfMinusInfinity) {
  for (DType dtype : kFloats) {
    // The first run is all -inf, and the second is -inf but for its last entry.
    for (int64_t length : {1, 3, 40, 5000}) {
      Trial trial = SoftmaxTrial(
          {.pattern = {.rows = 3, .row_length = length}, .uniform = true, .dtype = dtype}, 0);
      Overwrite(StepOf<Softmax>(trial).x, dtype, 2 * length - 1, -kInfinity);
      EXPECT_OK(RunTrials(backend().stream(0), {&trial, 1}));
    }
  }
}

TEST_P(BackendTest, Attention) {
  PatternSample per_head = kBatched;
  per_head.members = 6;
  CheckFloats<AttentionSample>(
      backend(), AttentionTrial,
      {{.pattern = kRagged, .depth = 64, .value_depth = 64},
       {.pattern = kRagged, .batch = 2, .heads = 3, .depth = 5, .value_depth = 7, .skip = 1},
       {.pattern = kBatched, .batch = 3, .heads = 2, .depth = 8, .value_depth = 8},
       {.pattern = per_head, .batch = 3, .heads = 2, .depth = 8, .value_depth = 16},
       {.pattern = kRagged, .batch = 2, .heads = 2, .depth = 8, .key_keep = true},
       {.pattern = kRagged, .depth = 0, .value_depth = 3},  // Equal scores: a plain mean.
       {.pattern = kBatched, .batch = 3, .depth = 130, .value_depth = 300},
       {.pattern = kRagged, .depth = 4, .value_depth = 4, .specials = true},
       {.pattern = kSkewed, .depth = 8, .value_depth = 8, .scale = 60, .key_keep = true},
       {.pattern = kBanded, .depth = 16, .value_depth = 16},
       {.pattern = kOddBlocks, .batch = 2, .depth = 6, .value_depth = 9, .key_keep = true},
       {.pattern = kSquareBlocks, .heads = 2, .depth = 16, .value_depth = 16},
       {.pattern = {.rows = 2, .cols = 3, .fill = Fill::kEmpty}, .value_depth = 4}});
}

TEST_P(BackendTest, Gather) {
  std::vector<GatherSample> samples;
  for (DType dtype : {kInt8, kFloat16, kFloat32, kInt64}) {
    samples.push_back({.count = 301, .dtype = dtype});
    samples.push_back({.count = 17, .width = 32, .dtype = dtype});
    samples.push_back({.count = 9, .width = 7, .dtype = dtype, .skip = 1});
  }
  Check(backend(), GatherTrial, samples);
}

TEST_P(BackendTest, CastsBetweenAllDTypes) {
  std::vector<MapSample> samples;
  for (DType from : kAllDTypes) {
    for (DType to : kAllDTypes) {
      // Subnormal in float16; ties and saturation in 8 bits; past float16 and int32.
      for (double range : {1e-5, 300.0, 1e10}) {
        samples.push_back(
            {.shape = {45}, .dtype = from, .y = to, .range = range, .specials = true});
      }
    }
  }
  Check(backend(), MapTrial, samples);
}

TEST_P(BackendTest, Maps) {
  std::vector<MapSample> samples = {
      {.shape = {2, 37, 70}, .transposed_a = true},
      {.shape = {64, 32}, .transposed_y = true},
      {.shape = {2, 1, 2, 3, 1, 2, 2, 3}, .transposed_a = true, .skip = 1},
      {.chain = {Function::kScale}, .shape = {101}, .parameter = -0.3, .specials = true},
      {.chain = {Function::kRelu}, .shape = {101}, .specials = true},
      {.chain = {Function::kRelu}, .shape = {101}, .parameter = 0.2, .specials = true},
      {.chain = {Function::kGelu}, .shape = {7, 90}, .range = 8, .specials = true},
  };
  for (Function function : {Function::kAdd, Function::kMultiply}) {
    samples.push_back({.chain = {function}, .shape = {1000}, .skip = 1, .specials = true});
    for (int axis = 0; axis < 3; ++axis) {
      samples.push_back({.chain = {function}, .shape = {3, 4, 19}, .broadcast_axis = axis});
    }
  }
  CheckFloats(backend(), MapTrial, samples);
}

TEST_P(BackendTest, ChainsOfMaps) {
  std::vector<MapSample> samples = {
      {.chain = std::vector(kMaxLinks, Function::kScale), .shape = {33}, .parameter = -1},
      {.chain = {Function::kRelu, Function::kMultiply, Function::kScale, Function::kMultiply},
       .shape = {3, 4, 19},
       .parameter = 0.25,
       .transposed_a = true,
       .broadcast_axis = 1,
       .specials = true}};
  for (const MapFunctionInfo& info : kMapFunctions) {
    samples.push_back({.chain = {info.function, Function::kMultiply},
                       .shape = {2, 45},
                       .parameter = 0.5,
                       .transposed_y = true,
                       .specials = true});
  }
  CheckFloats(backend(), MapTrial, samples);
}

TEST_P(BackendTest, ChainsAfterProducts) {
  CheckFloats<GemmSample>(backend(), GemmTrial,
                          {{.m = 3, .n = 5, .k = 0, .chain = true},
                           {.m = 2, .n = 600, .k = 2, .beta = 1, .bias = true, .chain = true},
                           {.m = 17,
                            .n = 19,
                            .k = 3,
                            .count = 2,
                            .activation = Activation::kRelu,
                            .chain = true,
                            .specials = true}},
                          &GemmSample::a);
  Check<GemmSample>(backend(), GemmTrial,
                    {{.m = 9, .n = 10, .k = 3, .a = kInt8, .y = kFloat32, .chain = true}});
  CheckFloats<ProductSample>(
      backend(), SpmmTrial,
      {{.pattern = kRagged, .width = 8, .repeat = 2, .beta = 2, .chain = true},
       {.pattern = {3, 4, 2, PatternSample::Fill::kRagged, 2, 2, 3}, .width = 5, .chain = true}});
}

TEST_P(BackendTest, Sum) {
  CheckFloats<SumSample>(backend(), SumTrial,
                         {{.outer = 2, .length = 0, .inner = 3},
                          {.outer = 5, .length = 3000},
                          {.length = 7, .inner = 301, .specials = true},
                          {.outer = 3, .length = 40, .inner = 5}});
}

TEST_P(BackendTest, LayerNorm) {
  CheckFloats<LayerNormSample>(backend(), LayerNormTrial,
                               {{.rows = 3, .width = 1},
                                {.rows = 9, .width = 64, .affine = false},
                                {.rows = 7, .width = 771, .specials = true},
                                {.rows = 2, .width = 100, .mean = 1000}});
}

TEST_P(BackendTest, LaterStepsSeeEarlierOnesInAMixedBatch) {
  std::vector<Trial> trials;
  for (int64_t seed = 0; seed < 3; ++seed) {
    // Routes the softmax's input through scratch, a different number of times in each work.
    Trial& trial = trials.emplace_back(SoftmaxTrial({.pattern = kRagged}, seed));
    Softmax softmax = StepOf<Softmax>(trial);
    const int64_t size = softmax.segments.entries();
    trial.work().steps.clear();
    for (int64_t hop = 0; hop < seed; ++hop) {
      const OutputRef copy = trial.Scratch(kFloat32, size);
      trial.work().steps.emplace_back(
          Map{.shape = {size}, .a = {softmax.x, kFloat32, {1}}, .y = {copy, kFloat32, {1}}});
      softmax.x = copy;
    }
    trial.work().steps.emplace_back(softmax);
  }
  trials.push_back(GemmTrial({.m = 4, .n = 4, .k = 4}, 0));
  EXPECT_OK(RunTrials(backend().stream(0), trials));
}

TEST_P(BackendTest, ReproducibleWorkHasTheSameBitsInAnyBatch) {
  const auto make = [](uint64_t seed) {
    std::vector<Trial> trials;
    trials.push_back(GemmTrial({.m = 24, .n = 40, .k = 200}, seed));
    trials.push_back(SddmmTrial({.pattern = kSkewed, .width = 24}, seed));
    trials.push_back(SpmmTrial({.pattern = kSkewed, .width = 24}, seed));
    trials.push_back(SoftmaxTrial({.pattern = kSkewed}, seed));
    trials.push_back(AttentionTrial({.pattern = kSkewed, .depth = 8, .value_depth = 8}, seed));
    return trials;
  };
  const auto bits_of = [](Trial& trial) {
    const auto bytes = trial.work().outputs[0].as<const uint8_t>();
    return std::vector<uint8_t>(bytes.begin(), bytes.end());
  };
  std::vector<Trial> neighbours = make(1);
  for (Trial& trial : make(2)) {
    trial.work().reproducible = true;
    ASSERT_OK(RunAlone(backend(), trial.work()));
    const std::vector<uint8_t> alone = bits_of(trial);
    std::vector<Work*> batch;
    batch.reserve(neighbours.size() + 1);
    for (Trial& neighbour : neighbours) batch.push_back(&neighbour.work());
    batch.push_back(&trial.work());
    trial.Poison();
    backend().stream(0).Run(batch, [] {});
    EXPECT_EQ(bits_of(trial), alone) << trial.name();
  }
}

}  // namespace
}  // namespace matlane::kernels
