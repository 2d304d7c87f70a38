// Reduce, a Gather that checks its indices, the RMS norm and the softmax's logarithm.

#include <cmath>
#include <vector>

#include "kernels/check/reduce_samples.h"
#include "kernels/check/samples.h"
#include "tensor/scalar.h"
#include "tests/kernels/backend_suite.h"
#include "tests/support/status_matchers.h"

namespace matlane::kernels {
namespace {

using enum DType;
using enum ExtremeSample::Fill;
using enum ExtremeSample::Output;
using enum Reduce::Kind;

constexpr DType kFloats[] = {kFloat64, kFloat32, kFloat16, kBFloat16};

// As one batch, in which the problems have different numbers of levels.
template <typename Sample>
void CheckTogether(Backend& backend, Trial (*make)(const Sample&, uint64_t),
                   const std::vector<Sample>& samples) {
  std::vector<Trial> trials = TrialsOf(make, samples);
  EXPECT_OK(RunTrials(backend.stream(0), trials));
}

struct Sizes {
  int64_t outer;
  int64_t length;
  int64_t inner;
};
// Rows shorter than a vector, of whole vectors and ragged; columns that fold; small matrices;
// and columns that take several passes.
constexpr Sizes kSizes[] = {{9, 3, 1},   {2, 64, 1}, {2, 301, 1},  {1, 201, 3},
                            {2, 11, 67}, {5, 19, 2}, {1, 131, 131}};

TEST_P(BackendTest, SumsOfEveryDType) {
  std::vector<SumSample> samples;
  for (const DType dtype : kAllDTypes) {
    const double scale = IsFloat(dtype) ? 0.3 : 1;
    for (const auto& [outer, length, inner] : kSizes) {
      samples.push_back({outer, length, inner, dtype, /*specials=*/outer == 9, scale});
    }
    samples.push_back({.outer = 2, .length = 0, .inner = 3, .dtype = dtype});
    samples.push_back({.length = 1100, .dtype = dtype, .scale = scale, .skip = 1});
    samples.push_back({.length = 77, .dtype = dtype});
  }
  CheckTogether(backend(), SumTrial, samples);
}

TEST_P(BackendTest, ExtremesOfEveryDType) {
  std::vector<ExtremeSample> samples;
  for (const DType dtype : kAllDTypes) {
    for (const auto fill : {kRandom, kTies, kSpecials, kWorst}) {
      for (const auto& [outer, length, inner] : kSizes) {
        // Each shape meets each kind and output, over the dtypes and fills.
        const size_t turn = samples.size();
        samples.push_back({outer, length, inner, 1, dtype, turn % 2 == 0 ? kLargest : kSmallest,
                           static_cast<ExtremeSample::Output>(turn % 3), fill,
                           /*skip=*/turn % 7 == 0 ? 1 : 0});
      }
    }
  }
  CheckTogether(backend(), ExtremeTrial, samples);
}

TEST_P(BackendTest, WithoutIndicesMinusZeroIsBelowZero) {
  for (const auto kind : {kLargest, kSmallest}) {
    for (const double first : {0.0, -0.0}) {
      Trial trial = ExtremeTrial({.length = 2, .kind = kind, .output = kValuesAlone}, 0);
      const std::span<float> x = trial.work().inputs[0].as<float>();
      x[0] = static_cast<float>(first);
      x[1] = -x[0];
      ASSERT_OK(RunAlone(backend(), trial.work()));
      EXPECT_EQ(std::signbit(trial.work().outputs[0].as<float>()[0]), kind == kSmallest);
    }
  }
}

TEST_P(BackendTest, ReductionsThatThreadsOrLevelsShare) {
  CheckTogether<SumSample>(backend(), SumTrial,
                           {{.length = 70'001, .dtype = kInt8},
                            {.length = 33'001, .inner = 2, .dtype = kFloat16, .scale = 0.01}});
  CheckTogether<ExtremeSample>(backend(), ExtremeTrial,
                               {{.length = 70'001, .fill = kTies},
                                {.length = 70'001, .dtype = kBFloat16, .output = kValuesAlone},
                                {.length = 33'001, .inner = 2, .dtype = kUInt8},
                                {.outer = 2, .length = 1100, .inner = 2, .fill = kRising},
                                {.length = 70'001, .k = 5, .dtype = kFloat16}});
}

TEST_P(BackendTest, TopK) {
  std::vector<ExtremeSample> samples;
  for (const DType dtype : kAllDTypes) {
    samples.push_back({.outer = 3, .length = 150, .k = 7, .dtype = dtype, .fill = kSpecials});
    samples.push_back(
        {.outer = 5, .length = 70, .k = 70, .dtype = dtype, .output = kValuesBesideIndices});
  }
  for (const auto fill : {kRandom, kTies, kRising, kWorst}) {
    samples.push_back({.outer = 40, .length = 2, .k = 2, .fill = fill});
    samples.push_back({.length = 1027, .k = 16, .kind = kSmallest, .fill = fill, .skip = 1});
  }
  samples.push_back({.outer = 2, .length = 2100, .k = 257, .fill = kTies});
  samples.push_back({.length = 4100, .k = 4099, .dtype = kFloat16});
  CheckTogether(backend(), ExtremeTrial, samples);
}

TEST_P(BackendTest, ACheckedGatherReportsItsFirstBadIndexAndGivesZerosForIt) {
  std::vector<TakeSample> samples;
  for (const bool shows_fault : {false, true}) {
    for (TakeSample sample : std::vector<TakeSample>{
             {.rows = 7, .count = 50, .width = 8},
             {.outer = 3, .rows = 7, .count = 9, .width = 3, .dtype = kInt8, .faults = {8}},
             {.outer = 2, .rows = 1, .count = 70, .dtype = kInt64, .faults = {69, 33, 34, 40}},
             {.rows = 0, .count = 3, .width = 2},
             {.rows = 2, .count = 2, .width = 17'000, .faults = {1}},
             {.rows = 9, .count = 2500, .faults = {0}},
             {.rows = 9, .count = 2500},
             {.rows = 9, .count = 30'000, .dtype = kBool, .faults = {29'999, 1056, 15'000}}}) {
      sample.shows_fault = shows_fault;
      samples.push_back(sample);
    }
  }
  samples.push_back({.rows = 4, .count = 9, .width = 0, .faults = {5}, .shows_fault = true});
  samples.push_back({.rows = 4, .count = 9, .width = 0, .shows_fault = true});
  CheckTogether(backend(), TakeTrial, samples);
}

TEST_P(BackendTest, AnIndexOutOfRangeFailsOnlyItsOwnWork) {
  std::vector<Trial> trials = TrialsOf<TakeSample>(
      TakeTrial, {{.rows = 5, .count = 9, .faults = {4, 7}, .shows_fault = true},
                  {.rows = 5, .count = 9, .shows_fault = true}});
  for (Trial& trial : trials) trial.work().checks = {{.rows = 5, .operand = "ids"}};
  RunBatch(backend().stream(0), trials);
  EXPECT_THAT(trials[0].work().Outcome(), IsInvalid("ids has 5 at position 4"));
  EXPECT_OK(trials[1].work().Outcome());
}

TEST_P(BackendTest, AGatherWithoutIndicesReverses) {
  Trial trial = TakeTrial({.outer = 3, .rows = 50, .count = 50, .width = 2}, 0);
  auto& gather = std::get<Gather>(trial.work().steps[0]);
  gather.indices = nullptr;
  gather.fault = nullptr;
  EXPECT_OK(RunTrials(backend().stream(0), {&trial, 1}));
  EXPECT_EQ(LoadScalar(gather.y, kFloat32, 1), LoadScalar(gather.x, kFloat32, 99));
}

TEST_P(BackendTest, RmsNorm) {
  std::vector<LayerNormSample> samples;
  for (const DType dtype : kFloats) {
    for (LayerNormSample sample : {LayerNormSample{.rows = 3, .width = 1},
                                   {.rows = 5, .width = 64, .affine = false, .mean = 2},
                                   {.rows = 7, .width = 131, .specials = true},
                                   {.width = 4200, .mean = 0.5}}) {
      sample.dtype = dtype;
      sample.centered = false;
      samples.push_back(sample);
    }
  }
  CheckTogether(backend(), LayerNormTrial, samples);
}

TEST_P(BackendTest, LogSoftmax) {
  using Fill = PatternSample::Fill;
  std::vector<SegmentSample> samples = {
      {.pattern = {.row_length = 66'000}, .uniform = true, .logarithm = true},
      // Shares the stage.
      {.pattern = {5, 9}}};
  for (const DType dtype : kFloats) {
    for (SegmentSample sample :
         {SegmentSample{
              .pattern = {.rows = 70, .row_length = 7}, .uniform = true, .specials = true},
          {.pattern = {.rows = 2, .row_length = 301}, .uniform = true, .range = 300, .skip = 1},
          {.pattern = {6, 150, 4, Fill::kSkewed}},
          {.pattern = {.rows = 2, .row_length = 9},
          .uniform = true,
          .width = 19,
          .specials = true}}) {
      sample.dtype = dtype;
      sample.logarithm = true;
      samples.push_back(sample);
    }
  }
  CheckTogether(backend(), SoftmaxTrial, samples);
}

}  // namespace
}  // namespace matlane::kernels
