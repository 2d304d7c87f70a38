// Adds to the backend suite the shapes that the lean kernels take, and those just beyond them.

#include <vector>

#include "kernels/check/edge_samples.h"
#include "kernels/check/samples.h"
#include "tests/kernels/backend_suite.h"
#include "tests/kernels/cuda/routes_taken.h"

namespace matlane::kernels {
namespace {

using enum DType;
using Fill = PatternSample::Fill;

constexpr std::initializer_list<DType> kLeanDTypes = {kFloat32, kFloat16, kBFloat16};
// Its full row is cut into pieces.
constexpr PatternSample kSkewedRows = {7, 270, 3, Fill::kSkewed};

std::vector<ProductSample> LeanProducts() {
  return {
      {.pattern = kSkewedRows, .width = 64, .specials = true},
      {.pattern = {9, 12, 4, Fill::kRagged, /*members=*/3}, .width = 8, .alpha = -2, .beta = 3},
      {.pattern = {3, 140, 2, Fill::kSkewed}, .width = 24, .repeat = 2, .padding = 8, .beta = 1},
      {.pattern = {5, 9}, .width = 72, .repeat = 2, .shared_values = true, .shared_b = true},
      {.pattern = {3, 9}, .width = 256}};
}

TEST_P(BackendTest, LeanSddmm) {
  EXPECT_EQ(KernelsTaken(backend(), InEach(kLeanDTypes, SddmmTrial, LeanProducts())),
            Methods{"sddmm_lean"});
  EXPECT_EQ(
      KernelsTaken(backend(), TrialsOf(SddmmTrial, {{.pattern = {3, 9}, .width = 260},
                                                    {.pattern = {3, 9}, .width = 8, .skip = 1},
                                                    {{3, 9}, 8, kFloat64}})),
      Methods{"sddmm"});
}

TEST_P(BackendTest, LeanSpmm) {
  std::vector<ProductSample> samples = LeanProducts();
  samples.insert(
      samples.end(),
      {{.pattern = kSkewedRows, .width = 8, .reduce = Reduction::kMean, .without_values = true},
       {.pattern = {4, 5}, .width = 512, .broadcast_c_rows = true, .beta = 2},
       {.pattern = {4, 5, 0, Fill::kEmpty}, .width = 8, .beta = 2}});
  EXPECT_EQ(KernelsTaken(backend(), InEach(kLeanDTypes, SpmmTrial, samples)),
            (Methods{"spmm_lean", "spmm_merge"}));
  EXPECT_EQ(
      KernelsTaken(backend(), TrialsOf(SpmmTrial, {{.pattern = {3, 9}, .width = 516},
                                                   {.pattern = {3, 9}, .width = 8, .padding = 1},
                                                   {{3, 9}, 8, kFloat64}})),
      Methods{"spmm"});
}

TEST_P(BackendTest, LeanAttention) {
  const std::vector<AttentionSample> samples = {
      {.pattern = kSkewedRows, .depth = 64, .value_depth = 16, .key_keep = true},
      {.pattern = {5, 9, 3, Fill::kRagged, 2},
       .batch = 2,
       .heads = 3,
       .depth = 8,
       .value_depth = 40},
      {.pattern = {5, 9}, .batch = 2, .heads = 2, .depth = 8, .value_depth = 8, .specials = true},
      {.pattern = {3, 9}, .depth = 256, .value_depth = 256, .scale = 0.1},
      {.pattern = {3, 4, 0, Fill::kEmpty}, .depth = 1, .value_depth = 8}};
  EXPECT_EQ(KernelsTaken(backend(), InEach(kLeanDTypes, AttentionTrial, samples)),
            (Methods{"attention_lean", "attention_merge"}));
}

TEST_P(BackendTest, LeanGraphAttention) {
  const AttentionSample hub = {{4, 140, 3, Fill::kSkewed}, 1, /*heads=*/2, 1, 8};
  const AttentionSample deep = {{6, 9}, 1, /*heads=*/3, 24, 16};
  std::vector<EdgeSample> samples = {
      {.attention = hub, .additive = true, .dropout = 0.25},
      {.attention = deep, .additive = true, .weight = true, .bias = true},
      {.attention = deep, .in_order = true, .additive = true, .dropout = 0.5},
      {.attention = deep, .bias = true, .shared_bias = true},
      {.attention = {{6, 9}, 1, 2, 1, 8}, .additive = true, .weight = true}};
  for (EdgeSample& sample : samples) {
    sample.results = EdgeSample::Results::kForward;
    sample.graph = true;
  }
  EXPECT_EQ(KernelsTaken(backend(), InEach(kLeanDTypes, EdgeTrial, samples)),
            (Methods{"attention_lean", "attention_merge"}));
  samples[1].edge_v = true;
  EXPECT_EQ(KernelsTaken(backend(), {EdgeTrial(samples[1], 0)}), Methods{"edge_softmax"});
}

TEST_P(BackendTest, LeanSoftmax) {
  const auto uniform = [](int64_t length) {
    return SegmentSample{.pattern = {.rows = 3, .row_length = length}, .uniform = true};
  };
  const std::vector<SegmentSample> samples = {
      {.pattern = {40, 50, 6}, .specials = true},
      {.pattern = {9, 200, 30}, .range = 60, .logarithm = true},
      uniform(1),
      uniform(1017),
      uniform(1024)};
  EXPECT_EQ(KernelsTaken(backend(), InEach(kLeanDTypes, SoftmaxTrial, samples)),
            Methods{"softmax_lean"});
  EXPECT_EQ(KernelsTaken(backend(), InEach(kLeanDTypes, SoftmaxTrial, {uniform(1023)})),
            Methods{"softmax"});
}

TEST_P(BackendTest, LeanSoftmaxLeavesOnlyLongRunsToTheGeneralKernel) {
  std::vector<SegmentSample> samples;
  // Around the longest run that two lanes hold, in either size of element.
  for (const int64_t longest : {57, 58, 61, 62, 300}) {
    samples.push_back({.pattern = {30, longest, 2, Fill::kSkewed}});
  }
  EXPECT_EQ(KernelsTaken(backend(), InEach(kLeanDTypes, SoftmaxTrial, samples)),
            (Methods{"softmax", "softmax_lean"}));
}

TEST_P(BackendTest, LeanMaps) {
  using enum MapFunction;
  std::vector<MapSample> samples = {
      {.shape = {1037}, .y = kFloat32},
      {.chain = {kAdd, kGelu, kMultiply}, .shape = {3, 5, 16}, .broadcast_axis = 1},
      {.chain = {kSubtract, kDivide}, .shape = {5, 8}, .position = 1, .broadcast_axis = 1},
      {.chain = {kAdd}, .shape = {16}, .y = kBFloat16, .operands = kInt32, .parameter = 3}};
  for (const MapFunction function :
       {kAdd, kMultiply, kScale, kRelu, kRoundToFloat16, kRoundToBFloat16, kGelu, kSilu, kGeluTanh,
        kSubtract, kDivide, kMaximum, kMinimum, kNegative, kAbs, kSquare, kExp, kTanh, kSigmoid}) {
    samples.push_back({.chain = {function}, .shape = {27}, .parameter = 0.5, .specials = true});
  }
  // Each row has a group and four more elements.
  EXPECT_EQ(KernelsTaken(backend(),
                         {MapTrial({.chain = {kAdd}, .shape = {3, 12}, .broadcast_axis = 0}, 0)}),
            Methods{"map_lean"});
  EXPECT_EQ(KernelsTaken(backend(), InEach(kLeanDTypes, MapTrial, samples)), Methods{"map_lean"});
  EXPECT_EQ(KernelsTaken(backend(), TrialsOf(MapTrial, {{.chain = {kSin}, .shape = {16}},
                                                        {.shape = {16}, .skip = 1},
                                                        {.shape = {8, 8}, .transposed_a = true},
                                                        {.shape = {16}, .y = kInt32}})),
            Methods{"map"});
}

TEST_P(BackendTest, LeanGemmEpilogues) {
  std::vector<GemmSample> samples = {
      {.alpha = -2, .beta = 3, .bias = true, .scale = true, .activation = Activation::kGelu},
      {.beta = 0.5, .broadcast_c_cols = true, .activation = Activation::kRelu, .specials = true},
      {.count = 3, .interleaved_y = true, .float32_addends = true, .bias = true},
      {.activation = Activation::kSilu}};
  for (GemmSample& sample : samples) {
    sample.m = 5;
    sample.n = 16;
    sample.k = 6;
    sample.chain = true;
  }
  EXPECT_EQ(KernelsTaken(backend(), InEach(kLeanDTypes, GemmTrial, samples)),
            (Methods{"gemm_dot", "map_lean"}));
}

}  // namespace
}  // namespace matlane::kernels
