// Adds to the backend suite the shapes that the tensor-core kernels take. A card without them must
// still give the right results.

#include <cmath>
#include <span>
#include <string>
#include <vector>

#include "kernels/check/dense_attention_samples.h"
#include "kernels/check/samples.h"
#include "tensor/scalar.h"
#include "tests/kernels/backend_suite.h"
#include "tests/kernels/cuda/routes_taken.h"

namespace matlane::kernels {
namespace {

using enum DType;
using Fill = PatternSample::Fill;
using Dense = DenseAttentionSample;

constexpr std::initializer_list<DType> kHalves = {kFloat16, kBFloat16};

void ExpectTiles(Backend& backend, const std::string& method, std::vector<Trial> trials) {
  const Methods taken = KernelsTaken(backend, std::move(trials));
  if (HasMethod(backend, method)) {
    EXPECT_EQ(taken, Methods{method});
  }
}

void CheckDenseTiles(Backend& backend, std::initializer_list<DType> dtypes,
                     const std::vector<Dense>& samples) {
  ExpectTiles(backend, "dense_attention_mma", InEach(dtypes, DenseAttentionTrial, samples));
  ExpectTiles(backend, "dense_attention_grad_mma",
              InEach(dtypes, DenseAttentionGradTrial, samples));
}

// Leading dimensions must be whole vectors, so odd sizes come with padding.
TEST_P(BackendTest, WideGemmOnTensorCores) {
  ExpectTiles(backend(), "gemm_wide_mma",
              InEach(kHalves, GemmTrial,
                     {{.m = 130, .n = 35, .k = 67, .padding = 5, .beta = 2, .specials = true},
                      {.m = 72, .n = 48, .k = 64, .b = kInt8, .trans_a = true, .scale = true}}));
  ExpectTiles(backend(), "gemm_wide_mma",
              InEach({kFloat16}, GemmTrial,
                     {{.m = 65, .n = 33, .k = 296, .y = kFloat32, .trans_b = true},
                      {.m = 65, .n = 130, .k = 64, .b = kUInt8, .trans_b = true, .offset_b = 9}}));
}

TEST_P(BackendTest, ThinGemmOnTensorCores) {
  ExpectTiles(backend(), "gemm_thin_mma",
              InEach(kHalves, GemmTrial,
                     {{.m = 17, .n = 19, .k = 75, .padding = 5, .bias = true, .specials = true},
                      {.m = 8, .n = 16, .k = 64, .count = 2, .trans_a = true, .trans_b = true},
                      {.m = 1,
                       .n = 40,
                       .k = 272,
                       .b = kInt8,
                       .trans_b = true,
                       .scale = true,
                       .offset_b = -128},
                      {.m = 3, .n = 16, .k = 72, .b = kUInt8, .offset_b = 255}}));
  // Past the point where it carries its sums over.
  ExpectTiles(backend(), "gemm_thin_mma",
              {GemmTrial({.m = 2, .n = 16, .k = 2320, .a = kFloat16, .y = kFloat32}, 0)});
}

TEST_P(BackendTest, SddmmOnTensorCores) {
  const PatternSample blocks = {3, 4, 2, Fill::kBanded, 2, /*block_rows=*/23, /*block_cols=*/11};
  ExpectTiles(
      backend(), "sddmm_mma",
      InEach(kHalves, SddmmTrial,
             {{.pattern = {66, 130, 30, Fill::kBanded}, .width = 40, .specials = true},
              {.pattern = blocks, .width = 16, .alpha = -2, .beta = 3},
              {.pattern = {20, 30, 40}, .width = 13, .padding = 3},
              {.pattern = {20, 30, 40}, .width = 128, .repeat = 2, .shared_b = true, .beta = 1}}));
}

TEST_P(BackendTest, SparseAttentionOnTensorCores) {
  const PatternSample blocks = {3, 4, 2, Fill::kBanded, 2, /*block_rows=*/23, /*block_cols=*/11};
  // Every tenth row is empty.
  const PatternSample global = {.rows = 20, .cols = 30, .global_cols = 20};
  ExpectTiles(
      backend(), "attention_mma",
      InEach(kHalves, AttentionTrial,
             {{.pattern = {66, 90, 30, Fill::kBanded},
               .depth = 40,
               .value_depth = 8,
               .key_keep = true},
              {.pattern = blocks, .batch = 2, .depth = 8, .value_depth = 16, .specials = true},
              {.pattern = global, .heads = 2, .depth = 128, .value_depth = 128, .scale = 0.1}}));
}

// Each shares a tile with queries that do not see it, where a tensor core would spread it.
TEST_P(BackendTest, SparseAttentionOnTensorCoresKeepsNanToItsQueries) {
  std::vector<Trial> trials =
      InEach(kHalves, AttentionTrial,
             {{.pattern = {32, 32, 12, Fill::kBanded}, .depth = 8, .value_depth = 8}});
  for (Trial& trial : trials) {
    const Attention& op = std::get<Attention>(trial.work().steps[0]);
    const auto plant = [&](const void* x, int64_t index, double value) {
      StoreScalar(const_cast<void*>(x), op.dtype, index, value);
    };
    plant(op.k, 8 * 31, NAN);
    plant(op.v, 1, NAN);
    plant(op.v, 8 * 12 + 2, INFINITY);
    plant(op.v, 8 * 17 + 2, -INFINITY);
  }
  ExpectTiles(backend(), "attention_mma", std::move(trials));
}

TEST_P(BackendTest, DenseAttentionOnTensorCores) {
  CheckDenseTiles(
      backend(), kHalves,
      {{.queries = 66, .keys = 70, .depth = 8, .value_depth = 40, .causal = true},
       {.queries = 1,
        .keys = 33,
        .depth = 40,
        .value_depth = 8,
        .heads = 2,
        .group = 2,
        .padding = 8},
       {.queries = 5, .keys = 9, .depth = 128, .value_depth = 128, .batch = 2, .scale = 0.1}});
}

TEST_P(BackendTest, DenseAttentionOnTensorCoresWithMasksAndBiases) {
  std::vector<Dense> samples = {
      {.queries = 40, .keys = 6, .causal = true},
      {.queries = 3, .keys = 100, .window = 9, .dscores = true},
      {.queries = 70, .keys = 70, .lengths = {3, 1, 59, 7}},
      {.queries = 9, .keys = 35, .heads = 2, .bias = Dense::Bias::kFloat, .dscores = true},
      {.queries = 9, .keys = 5, .bias = Dense::Bias::kBool},
      {.queries = 4,
       .keys = 7,
       .batch = 2,
       .bias = Dense::Bias::kFloat32,
       .bias_varies = {true, false, false, true}}};
  for (Dense& sample : samples) sample.depth = sample.value_depth = 8;
  CheckDenseTiles(backend(), {kFloat16}, samples);
}

TEST_P(BackendTest, DenseAttentionOnTensorCoresLeavesOutWhatIsExcluded) {
  std::vector<Dense> samples = {
      {.queries = 9, .keys = 9, .causal = true, .bad_keys = {7}},
      {.queries = 9, .keys = 9, .window = 2, .bad_queries = {1}, .dscores = true},
      {.queries = 8, .keys = 4, .causal = true, .bad_queries = {0, 2}},
      {.queries = 9, .keys = 9, .lengths = {5, 4}, .bad_keys = {8}, .bad_values = {8}},
      {.queries = 12, .keys = 5, .bias = Dense::Bias::kBool, .bad_keys = {2}, .bad_values = {2}}};
  for (Dense& sample : samples) sample.depth = sample.value_depth = 8;
  CheckDenseTiles(backend(), kHalves, samples);
  const Dense infinite = {
      .queries = 20, .keys = 40, .depth = 8, .value_depth = 8, .causal = true, .bad_values = {27}};
  ExpectTiles(backend(), "dense_attention_mma", InEach(kHalves, DenseAttentionTrial, {infinite}));
}

// Two values that cancel leave only the difference of their weights, 1 and exp(-2^-13), which
// would both round to 1 in a half type.
TEST_P(BackendTest, AttentionOnTensorCoresDoesNotRoundItsWeights) {
  std::vector<Trial> trials = InEach(kHalves, DenseAttentionTrial,
                                     {{.keys = 2, .depth = 8, .value_depth = 8, .scale = 0x1p-16}});
  for (Trial& trial : trials) {
    const DenseAttention& op = std::get<DenseAttention>(trial.work().steps[0]);
    const auto fill = [&](const MatrixView& x, int64_t token, double value) {
      void* data = const_cast<void*>(static_cast<const void*>(x.data));
      for (int64_t i = 0; i < 8; ++i) StoreScalar(data, x.dtype, 8 * token + i, value);
    };
    fill(op.q, 0, 1);
    fill(op.k, 0, 1);
    fill(op.k, 1, 0);
    fill(op.v, 0, 1);
    fill(op.v, 1, -1);
  }
  ExpectTiles(backend(), "dense_attention_mma", std::move(trials));
}

// The weight e^-85 is about the least that is a normal float32. The infinity comes first, so that
// the running sum shrinks by it, or last.
TEST_P(BackendTest, AttentionOnTensorCoresKeepsAnInfinityOfTinyWeight) {
  constexpr int64_t kKeys = 40;
  for (const int64_t faint : {int64_t{0}, kKeys - 1}) {
    std::vector<Trial> trials = InEach(
        kHalves, DenseAttentionTrial, {{.keys = kKeys, .depth = 8, .value_depth = 8, .scale = 85}});
    for (Trial& trial : trials) {
      const DenseAttention& op = std::get<DenseAttention>(trial.work().steps[0]);
      const auto set = [&](const MatrixView& x, int64_t index, double value) {
        StoreScalar(const_cast<void*>(static_cast<const void*>(x.data)), x.dtype, index, value);
      };
      for (int64_t i = 0; i < 8; ++i) set(op.q, i, i == 0 ? 1 : 0);
      for (int64_t key = 0; key < kKeys; ++key)
        set(op.k, 8 * key, key == kKeys - 1 - faint ? 1 : 0);
      set(op.v, 8 * faint, INFINITY);
    }
    ExpectTiles(backend(), "dense_attention_mma", std::move(trials));
  }
}

// With g and v so large, the scores' gradients are far beyond float16, though dq is not.
TEST_P(BackendTest, DenseAttentionOnTensorCoresTakesHugeGradientsOfScores) {
  constexpr double kFactor = 0x1p12;
  const Dense sample = {
      .queries = 4, .keys = 40, .depth = 8, .value_depth = 8, .dtype = kFloat16, .scale = 0x1p-8};
  const auto dq_for = [&](double factor) {
    Trial trial = DenseAttentionGradTrial(sample, 0);
    // The inputs are q, k, v and g.
    for (const Buffer& input : std::span(trial.work().inputs).last(2)) {
      for (int64_t i = 0; i < input.size() / SizeOf(kFloat16); ++i) {
        StoreScalar(input.data(), kFloat16, i, factor * LoadScalar(input.data(), kFloat16, i));
      }
    }
    EXPECT_OK(RunAlone(backend(), trial.work()));
    std::vector<double> dq(sample.queries * sample.depth);
    for (int64_t i = 0; i < std::ssize(dq); ++i) {
      dq[i] = LoadScalar(trial.work().outputs[0].data(), kFloat16, i) / (factor * factor);
    }
    return dq;
  };
  // Powers of two change no bit, unless the smaller result is subnormal.
  EXPECT_THAT(dq_for(kFactor), testing::Pointwise(testing::DoubleNear(0x1p-24), dq_for(1)));
}

}  // namespace
}  // namespace matlane::kernels
