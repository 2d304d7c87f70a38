// Spmm's reductions, and the sparse products with Ties.

#include <vector>

#include "kernels/check/samples.h"
#include "tests/kernels/backend_suite.h"
#include "tests/support/status_matchers.h"

namespace matlane::kernels {
namespace {

using enum DType;
using Fill = PatternSample::Fill;

// Every way in which a backend goes through a pattern.
std::vector<ProductSample> Walks() {
  const PatternSample ragged = {.rows = 11, .cols = 13};
  const PatternSample batched = {.rows = 7, .cols = 9, .members = 3};
  const PatternSample skewed = {.rows = 5, .cols = 1300, .row_length = 1, .fill = Fill::kSkewed};
  const PatternSample banded = {.rows = 34, .cols = 40, .row_length = 30, .fill = Fill::kBanded};
  const PatternSample blocks = {3, 30, 30, Fill::kRagged, 2, /*block_rows=*/2, /*block_cols=*/3};
  return {
      {.pattern = batched, .width = 8},
      {.pattern = batched, .width = 3, .shared_b = true},
      {.pattern = ragged, .width = 16, .repeat = 2},
      {.pattern = ragged, .width = 16, .padding = 3, .skip = 1},
      {.pattern = ragged, .width = 12, .specials = true},
      {.pattern = ragged, .width = 1},
      {.pattern = ragged, .width = 117},
      {.pattern = skewed, .width = 8},
      {.pattern = skewed, .width = 2, .specials = true},
      {.pattern = banded, .width = 16},
      {.pattern = blocks, .width = 5},
      {.pattern = {2, 2, 1, Fill::kRagged, 1, 2, 1}, .width = 1100},
  };
}

void Check(Backend& backend, Trial (*make)(const ProductSample&, uint64_t),
           const std::vector<ProductSample>& samples) {
  std::vector<Trial> trials = TrialsOf(make, samples);
  EXPECT_OK(RunTrials(backend.stream(0), trials));
}

TEST_P(BackendTest, SpmmReductions) {
  std::vector<ProductSample> samples = Walks();
  samples.push_back({.pattern = {.rows = 2, .cols = 0, .fill = Fill::kEmpty}, .beta = 0.5});
  samples.push_back({.pattern = {9, 9}, .width = 8, .alpha = -2, .beta = 0.5, .chain = true});
  samples.push_back({.pattern = {3, 200, 1, Fill::kSkewed}, .width = 3, .alpha = -2, .beta = 1});
  // Each sample meets each dtype, and each reduction with and without values.
  int turn = 0;
  for (const Reduction reduce : {Reduction::kMean, Reduction::kMax, Reduction::kMin}) {
    for (const bool without_values : {false, true}) {
      int next = turn++;
      for (ProductSample& sample : samples) {
        constexpr DType kFloats[] = {kFloat64, kFloat32, kFloat16, kBFloat16};
        sample.dtype = kFloats[next++ % 4];
        sample.reduce = reduce;
        sample.without_values = without_values;
      }
      Check(backend(), SpmmTrial, samples);
    }
  }
}

TEST_P(BackendTest, SpmmWithoutValues) {
  std::vector<ProductSample> samples = Walks();
  for (ProductSample& sample : samples) sample.without_values = true;
  Check(backend(), SpmmTrial, samples);
}

TEST_P(BackendTest, SparseProductsWithTies) {
  std::vector<ProductSample> samples = Walks();
  for (const DType dtype : {kFloat64, kFloat32}) {
    for (const Ties::Use use : {Ties::Use::kCount, Ties::Use::kSelect}) {
      for (ProductSample& sample : samples) {
        sample.dtype = dtype;
        sample.ties = use;
      }
      Check(backend(), SpmmTrial, samples);
    }
    Check(backend(), SddmmTrial, samples);
  }
}

}  // namespace
}  // namespace matlane::kernels
