#include <cmath>
#include <vector>

#include "kernels/check/dense_attention_samples.h"
#include "kernels/check/samples.h"
#include "tensor/scalar.h"
#include "tests/kernels/backend_suite.h"
#include "tests/kernels/is_emulated.h"
#include "tests/support/status_matchers.h"

namespace matlane::kernels {
namespace {

using enum DType;
using Sample = DenseAttentionSample;
using Bias = Sample::Bias;

// Forward and backward, each dtype's samples as one batch.
void CheckAttention(Backend& backend, std::vector<Sample> samples,
                    const std::vector<DType>& dtypes = {kFloat32}) {
  for (const DType dtype : dtypes) {
    for (Sample& sample : samples) sample.dtype = dtype;
    for (const auto make : {DenseAttentionTrial, DenseAttentionGradTrial}) {
      std::vector<Trial> trials = TrialsOf(make, samples);
      EXPECT_OK(RunTrials(backend.stream(0), trials));
    }
  }
}

TEST_P(BackendTest, DenseAttentionInEveryDType) {
  CheckAttention(backend(),
                 {{.queries = 1, .keys = 9, .depth = 5, .value_depth = 3, .heads = 2, .group = 2},
                  {.queries = 18, .keys = 7, .depth = 6, .value_depth = 9, .padding = 3},
                  {.queries = 2, .keys = 5, .depth = 3, .bias = Bias::kFloat, .dscores = true},
                  {.queries = 9, .keys = 5, .depth = 3, .bias = Bias::kFloat32}},
                 {kFloat64, kFloat32, kFloat16, kBFloat16});
}

TEST_P(BackendTest, DenseAttentionOfAnyDepth) {
  CheckAttention(backend(), {{.queries = 5, .keys = 3, .depth = 0, .value_depth = 2},
                             {.queries = 1, .keys = 3, .depth = 67, .value_depth = 33},
                             {.queries = 2, .keys = 2, .depth = 1030, .scale = 0.05},
                             {.queries = 2, .keys = 2, .value_depth = 515}});
}

TEST_P(BackendTest, DenseAttentionWithinABand) {
  CheckAttention(backend(),
                 {{.queries = 70, .keys = 70, .depth = 2, .causal = true, .dscores = true},
                  {.queries = 40, .keys = 6, .depth = 2, .causal = true},
                  {.queries = 3, .keys = 140, .depth = 2, .causal = true, .window = 9},
                  {.queries = 67, .keys = 75, .depth = 2, .window = 3},
                  {.queries = 6, .keys = 6, .window = kTooLarge}});
}

TEST_P(BackendTest, DenseAttentionOnPackedSequences) {
  CheckAttention(backend(),
                 {{.queries = 77, .keys = 77, .depth = 2, .lengths = {3, 1, 66, 7}},
                  {.queries = 9, .keys = 9, .batch = 2, .causal = true, .lengths = {4, 5}},
                  {.queries = 2, .keys = 2, .lengths = {1, 1}, .dscores = true}});
}

TEST_P(BackendTest, DenseAttentionWithABroadcastBias) {
  std::vector<Sample> samples;
  samples.reserve(8);
  for (int axes = 0; axes < 8; ++axes) {
    samples.push_back({.queries = axes < 4 ? 7 : 1,
                       .keys = 6,
                       .depth = 2,
                       .batch = 1 + axes % 2,
                       .heads = 2 - axes % 2,
                       .bias = axes % 3 == 0 ? Bias::kBool : Bias::kFloat,
                       .bias_varies = {true, axes < 6, axes % 2 == 0, axes / 2 % 2 == 0},
                       .dscores = axes == 0});
  }
  CheckAttention(backend(), samples);
}

// The reference keeps NaN to the queries that see it, and so must everyone.
TEST_P(BackendTest, DenseAttentionLeavesOutWhatIsExcluded) {
  CheckAttention(
      backend(),
      {{.queries = 9, .keys = 9, .depth = 2, .causal = true, .bad_keys = {7}},
       {.queries = 9, .keys = 9, .depth = 2, .window = 2, .bad_queries = {1}, .dscores = true},
       {.queries = 8, .keys = 4, .depth = 2, .causal = true, .bad_queries = {0, 2}},
       {.queries = 2, .keys = 12, .depth = 2, .causal = true, .bad_keys = {11}},
       {.queries = 9, .keys = 9, .lengths = {5, 4}, .bad_keys = {8}, .bad_values = {8}},
       {.queries = 12, .keys = 5, .bias = Bias::kBool, .bad_keys = {2}, .bad_values = {2}}},
      {kFloat32, kFloat64});
  std::vector<Trial> trials = TrialsOf(
      DenseAttentionTrial, {{.queries = 9, .keys = 9, .causal = true, .bad_values = {4}},
                            {.keys = 40, .heads = 6, .bias = Bias::kFloat, .bad_values = {17}}});
  EXPECT_OK(RunTrials(backend().stream(0), trials));
}

TEST_P(BackendTest, DenseAttentionOverManyBlocks) {
  // Past the point where a GPU carries its sums over.
  CheckAttention(backend(), {{.queries = 2, .keys = 1060}});
  if (IsEmulated(backend())) return;
  CheckAttention(
      backend(),
      {{.queries = 110, .keys = 135, .depth = 7, .value_depth = 9, .heads = 2, .group = 2},
       {.queries = 200, .keys = 200, .depth = 2, .causal = true, .bias = Bias::kBool},
       {.queries = 300, .keys = 300, .depth = 2, .window = 70, .lengths = {10, 200, 90}},
       {.queries = 5, .keys = 4500, .depth = 3, .bias = Bias::kFloat, .dscores = true},
       {.queries = 3, .keys = 270, .depth = 2, .value_depth = 3, .heads = 24, .group = 4}},
      {kFloat32, kFloat64});
}

// Equal terms all round the same way, and later keys score higher, so carried sums must shrink.
TEST_P(BackendTest, DenseAttentionKeepsLongSumsAccurate) {
  if (IsEmulated(backend())) GTEST_SKIP() << "too long for an emulation";
  constexpr int64_t kKeys = 300'000;
  for (const int64_t queries : {1, 5}) {
    Trial trial = DenseAttentionTrial({.queries = queries, .keys = kKeys, .scale = 1}, 0);
    const DenseAttention& op = std::get<DenseAttention>(trial.work().steps[0]);
    const auto elements = [](const MatrixView& x) {
      return const_cast<float*>(static_cast<const float*>(x.data));
    };
    std::fill_n(elements(op.q), queries, 1.0F);
    for (int64_t key = 0; key < kKeys; ++key) {
      const bool late = key >= kKeys / 10 * 9;
      elements(op.k)[key] = late ? 1 : 0;
      elements(op.v)[key] = late ? 0.7F : 0.1F;
    }
    ASSERT_OK(RunAlone(backend(), trial.work()));
    const double expected = (9 * 0.1 + std::exp(1) * 0.7) / (9 + std::exp(1));
    for (const float y : trial.work().outputs[0].as<const float>()) EXPECT_NEAR(y, expected, 1e-5);
  }
}

}  // namespace
}  // namespace matlane::kernels
