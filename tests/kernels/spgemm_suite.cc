#include <limits>
#include <vector>

#include "kernels/check/spgemm_samples.h"
#include "tests/kernels/backend_suite.h"
#include "tests/kernels/is_emulated.h"
#include "tests/support/status_matchers.h"

namespace matlane::kernels {
namespace {

using enum DType;
using enum Spgemm::Mode;
using enum SpgemmSample::Output;
using Values = SpgemmSample::Values;

constexpr DType kFloats[] = {kFloat64, kFloat32, kFloat16, kBFloat16};
constexpr int64_t kMostColumns = std::numeric_limits<int32_t>::max();

// Compares every output of each sample in each mode, all in one batch.
void Check(Backend& backend, const std::vector<Spgemm::Mode>& modes,
           const std::vector<SpgemmSample>& samples) {
  std::vector<Trial> trials;
  uint64_t seed = 0;
  for (SpgemmSample sample : samples) {
    ++seed;
    for (const Spgemm::Mode mode : modes) {
      sample.mode = mode;
      const auto add = [&](SpgemmSample::Output output) {
        sample.output = output;
        trials.push_back(SpgemmTrial(sample, seed));
      };
      if (mode == kCount || mode == kTopK) add(kCounts);
      if (mode == kFill || mode == kTopK) add(kColumns);
      if (mode != kCount) add(kValues);
    }
  }
  EXPECT_OK(RunTrials(backend.stream(0), trials));
}

TEST_P(BackendTest, SpgemmTakesEveryDTypeAndSpecialValues) {
  std::vector<SpgemmSample> samples;
  for (const DType dtype : kFloats) {
    samples.push_back({.rows = 3, .dtype = dtype, .alpha = -1.5});
    samples.push_back({.rows = 3, .k = 9, .dtype = dtype, .values = Values::kSpecials});
  }
  Check(backend(), {kCount, kFill, kTopK, kSample, kSampleDots}, samples);
}

TEST_P(BackendTest, SpgemmSharesEitherPatternInABatch) {
  Check(backend(), {kCount, kFill, kTopK, kSample, kSampleDots},
        {{.a_members = 3, .b_members = 3},
         {.a_members = 3},
         {.b_members = 3, .shared_sampled = true}});
}

TEST_P(BackendTest, SpgemmGoesThroughWideRowsInRanges) {
  Check(backend(), {kCount, kFill, kTopK},
        {{.rows = 1, .inner = 3, .cols = 5000, .b_length = 3000},
         {.rows = 1, .inner = 3, .cols = kMostColumns, .b_length = 1200},
         {.rows = 1, .inner = 3, .cols = kMostColumns, .b_length = 1200, .cluster = 1500},
         {.rows = 1, .inner = 400, .cols = 100'000, .a_length = 300, .b_length = 3}});
}

TEST_P(BackendTest, SpgemmRanksEqualEntriesByColumn) {
  std::vector<SpgemmSample> samples;
  for (const int64_t k : {1, 700}) {
    for (const double alpha : {2.0, -1.0, 0.0}) {
      samples.push_back({.rows = 1,
                         .inner = 2,
                         .cols = 2500,
                         .b_length = 900,
                         .k = k,
                         .dtype = kBFloat16,
                         .alpha = alpha,
                         .values = k == 1 ? Values::kUniform : Values::kIntegers});
    }
  }
  Check(backend(), {kTopK}, samples);
}

TEST_P(BackendTest, SpgemmLeavesZerosInRoomThatARowDoesNotFill) {
  Check(backend(), {kTopK}, {{.rows = 9, .a_length = 2, .b_length = 2, .k = 200}});
}

TEST_P(BackendTest, SpgemmSamplesLongAndShortRows) {
  const SpgemmSample long_rows = {
      .rows = 3, .inner = 150, .cols = 30, .a_length = 400, .b_length = 60, .sampled_length = 12};
  Check(backend(), {kSample, kSampleDots},
        {long_rows, {.cols = 300, .b_length = 2, .sampled_length = 900}});
}

// Past what the CPU's kernels hold at once. An emulated GPU would take minutes, and has no path
// that the smaller trials leave out.
TEST_P(BackendTest, SpgemmTakesRowsThatOutgrowAWorkersScratch) {
  if (IsEmulated(backend())) GTEST_SKIP() << "too long for an emulation";
  const SpgemmSample spread = {
      .rows = 1, .inner = 1, .cols = kMostColumns, .b_length = 100'000, .cluster = 300'000};
  const SpgemmSample many_runs = {
      .rows = 1, .inner = 70'000, .cols = 70'000, .a_length = 300'000, .b_length = 1};
  Check(backend(), {kCount, kFill}, {spread, many_runs});
  std::vector<SpgemmSample> large_k;
  for (const DType dtype : {kFloat64, kFloat16}) {
    large_k.push_back(
        {.rows = 3, .inner = 1, .cols = 30'000, .b_length = 40'000, .k = 17'000, .dtype = dtype});
  }
  large_k.push_back({.rows = 1, .k = 17'000});
  Check(backend(), {kTopK}, large_k);
  Check(backend(), {kSample},
        {{.rows = 1, .cols = 400'000, .b_length = 2000, .sampled_length = 500'000}});
}

}  // namespace
}  // namespace matlane::kernels
