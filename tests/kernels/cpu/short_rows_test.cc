// The sparse kernels that choose by the rows' lengths, their runs of columns, or their values.

#include <algorithm>
#include <vector>

#include "kernels/check/samples.h"
#include "tests/kernels/backend_suite.h"
#include "tests/support/status_matchers.h"

namespace matlane::kernels {
namespace {

using enum DType;
using Fill = PatternSample::Fill;

TEST_P(BackendTest, OneColumnOverRunsOfColumns) {
  std::vector<ProductSample> samples;
  for (const DType dtype : {kFloat32, kFloat64}) {
    for (const PatternSample& pattern : std::vector<PatternSample>{
             {70, 90, 13, Fill::kBanded},
             {70, 90, 32, Fill::kBanded},
             {.rows = 60, .cols = 300, .row_length = 131, .fill = Fill::kBanded, .global_cols = 3},
             {5, 2600, 150, Fill::kStriped},
             {3, 2600, 2500, Fill::kBanded}}) {
      for (const bool specials : {false, true}) {
        samples.push_back({.pattern = pattern, .dtype = dtype, .skip = 1, .specials = specials});
      }
    }
  }
  std::vector<Trial> trials = TrialsOf(SpmmTrial, samples);
  EXPECT_OK(RunTrials(backend().stream(0), trials));
}

TEST_P(BackendTest, FewColumnsOfEveryDType) {
  std::vector<ProductSample> samples;
  for (const DType dtype : {kFloat32, kFloat64, kFloat16, kBFloat16}) {
    for (const int64_t width : {1, 2, 3, 4, 7, 8, 15}) {
      // Many of the rows reach b's last ones, where no whole vector may be read.
      for (const PatternSample& pattern : std::vector<PatternSample>{
               {400, 12, 3}, {200, 700, 2, Fill::kSkewed}, {40, 40, 14, Fill::kBanded}}) {
        samples.push_back({.pattern = pattern,
                           .width = width,
                           .dtype = dtype,
                           .padding = width / 7,
                           .specials = width % 2 == 0});
      }
    }
  }
  std::vector<Trial> trials = TrialsOf(SpmmTrial, samples);
  EXPECT_OK(RunTrials(backend().stream(0), trials));
}

TEST_P(BackendTest, WideDotsOfRowsOnEitherSideOfThreeEntries) {
  std::vector<ProductSample> samples;
  for (const int64_t length : {1, 4}) {
    samples.push_back({.pattern = {90, 70, length}, .width = 141, .specials = true});
  }
  std::vector<Trial> trials = TrialsOf(SddmmTrial, samples);
  EXPECT_OK(RunTrials(backend().stream(0), trials));
}

TEST_P(BackendTest, AWindowLargeEnoughToRequestTheNextGroup) {
  const PatternSample window = {2070, 2070, 34, Fill::kBanded};
  std::vector<Trial> trials;
  trials.push_back(SpmmTrial({window, 129}, 1));
  trials.push_back(SddmmTrial({window, 129}, 2));
  trials.push_back(AttentionTrial({.pattern = window, .depth = 65, .value_depth = 63}, 3));
  EXPECT_OK(RunTrials(backend().stream(0), trials));
}

TEST_P(BackendTest, SparseSoftmaxOfModerateAndLargeElements) {
  std::vector<SegmentSample> samples;
  for (const DType dtype : {kFloat32, kFloat64}) {
    for (const int64_t length : {1, 3, 9, 16, 27, 45}) {
      for (const double range : {1.0, 37.0, 40.0, 1000.0}) {
        samples.push_back({.pattern = {150, 200, length, Fill::kSkewed},
                           .dtype = dtype,
                           .range = range,
                           .specials = range == 1 && length % 3 == 0});
      }
    }
  }
  std::vector<Trial> trials = TrialsOf(SoftmaxTrial, samples);
  EXPECT_OK(RunTrials(backend().stream(0), trials));
}

TEST_P(BackendTest, SparseSoftmaxOfALoneEntryIsExactlyOne) {
  // The kernel follows from the mean length, so lone entries alternate with rows of many lengths.
  for (const int64_t other : {1, 7, 15, 31, 63, 127}) {
    Trial trial = SoftmaxTrial({.pattern = {301, 500, other, Fill::kBanded}, .range = 30}, 1);
    auto& op = std::get<Softmax>(trial.work().steps[0]);
    const int64_t entries = op.segments.entries();
    std::vector<int64_t> offsets = {0};
    for (bool lone = true; offsets.back() < entries; lone = !lone) {
      offsets.push_back(std::min(entries, offsets.back() + (lone ? 1 : other)));
    }
    op.segments = {.count = std::ssize(offsets) - 1,
                   .offsets = trial.Input(Buffer::Adopt(std::vector(offsets)))};
    ASSERT_OK(RunTrials(backend().stream(0), {&trial, 1}));
    for (int64_t row = 0; row < op.segments.count; row += 2) {
      ASSERT_EQ(static_cast<const float*>(op.y)[offsets[row]], 1) << "beside rows of " << other;
    }
  }
}

}  // namespace
}  // namespace matlane::kernels
