// Attention along a graph, and the backward pass of any sparse attention.

#include <algorithm>
#include <cstring>
#include <limits>
#include <vector>

#include "kernels/check/edge_samples.h"
#include "tensor/scalar.h"
#include "tests/kernels/backend_suite.h"
#include "tests/kernels/is_emulated.h"
#include "tests/support/status_matchers.h"

namespace matlane::kernels {
namespace {

using enum DType;
using enum EdgeSample::Results;
using Fill = PatternSample::Fill;

// Each sample in each of the dtypes, for each of the results that it has, as one batch.
void CheckEdges(Backend& backend, std::initializer_list<DType> dtypes,
                const std::vector<EdgeSample>& samples) {
  std::vector<Trial> trials;
  for (const DType dtype : dtypes) {
    for (EdgeSample sample : samples) {
      sample.attention.dtype = dtype;
      for (const auto results : {kForward, kGradients, kNumberGradients}) {
        if (results == kForward && !sample.graph) continue;
        if (results == kNumberGradients && !sample.weight && !sample.bias) continue;
        sample.results = results;
        trials.push_back(EdgeTrial(sample, trials.size()));
      }
    }
  }
  EXPECT_OK(RunTrials(backend.stream(0), trials));
}

EdgeSample WithEverything(const AttentionSample& attention, bool additive) {
  return {.attention = attention,
          .graph = true,
          .additive = additive,
          .weight = additive,
          .bias = true,
          .edge_k = true,
          .edge_v = true,
          .dropout = 0.25};
}

constexpr PatternSample kSmall = {.rows = 7, .cols = 9, .row_length = 3};

TEST_P(BackendTest, GraphAttentionHasEveryScoreAndEdgeTerm) {
  const AttentionSample odd = {kSmall, 1, 2, /*depth=*/3, /*value_depth=*/5};
  const AttentionSample gat = {kSmall, 1, 5, /*depth=*/1, /*value_depth=*/4};
  CheckEdges(
      backend(), {kFloat64, kFloat32, kFloat16, kBFloat16},
      {{.attention = odd, .graph = true},
       {.attention = gat, .graph = true, .additive = true},
       {.attention = odd, .graph = true, .in_order = true, .bias = true, .shared_bias = true},
       {.attention = odd, .graph = true, .edge_v = true, .dropout = 1},
       WithEverything(odd, false),
       WithEverything(odd, true),
       WithEverything(gat, true)});
}

TEST_P(BackendTest, GraphAttentionTakesAnyWidth) {
  std::vector<EdgeSample> samples;
  const PatternSample few = {.rows = 3, .cols = 4, .row_length = 2};
  for (const AttentionSample& sizes : std::initializer_list<AttentionSample>{
           {few, 1, 4, 16, 16},
           {few, 1, 19, 2, 1},
           {few, 1, 1, 70, 135},
           {few, 1, 2, 0, 3},
           {.pattern = few, .heads = 4, .depth = 17, .value_depth = 9, .skip = 1},
           {{.rows = 3, .cols = 2, .fill = Fill::kEmpty}, 1, 2, 2, 2}}) {
    samples.push_back({.attention = sizes, .graph = true});
    if (sizes.depth > 0) samples.push_back(WithEverything(sizes, true));
  }
  CheckEdges(backend(), {kFloat32}, samples);
}

// A GPU computes a head's scores again for each 128 of its columns, which its emulation does
// slowly.
TEST_P(BackendTest, GraphAttentionTakesHeadsOfSeveralSlices) {
  if (IsEmulated(backend())) GTEST_SKIP() << "too long for an emulation";
  const PatternSample long_row = {.rows = 3, .cols = 40, .row_length = 2, .fill = Fill::kSkewed};
  EdgeSample deep = WithEverything({long_row, 1, 2, 2100, 3, kFloat32, /*scale=*/0.02}, false);
  deep.hub_edges = 40;
  CheckEdges(backend(), {kFloat64, kFloat16},
             {deep, WithEverything({long_row, 1, 1, 2050, 4100}, true)});
}

TEST_P(BackendTest, GraphAttentionCutsHubsInBothDirections) {
  const int64_t edges = IsEmulated(backend()) ? 300 : 2500;
  const PatternSample hub = {.rows = 5, .cols = edges, .row_length = 2, .fill = Fill::kSkewed};
  std::vector<EdgeSample> samples = {{.attention = {hub, 1, 2, 4, 4}, .graph = true},
                                     WithEverything({hub, 1, 2, 2, 3}, true)};
  // Every row is then long, and two of them share a part.
  samples[1].hub_edges = 3 * edges;
  samples[0].hub_edges = edges;
  CheckEdges(backend(), {kFloat32}, samples);
}

TEST_P(BackendTest, AttentionGradTakesBlocksBatchesAndKeptKeys) {
  const auto members = [](int64_t count, int64_t block_rows = 1, int64_t block_cols = 1) {
    return PatternSample{4, 5, 2, Fill::kRagged, count, block_rows, block_cols};
  };
  const int64_t blocks = IsEmulated(backend()) ? 50 : 400;
  CheckEdges(
      backend(), {kFloat64, kBFloat16},
      {{{members(1), 2, 3, 4, 2}},
       {{members(2), 2, 3, 2, 4}},
       {{.pattern = members(6), .batch = 2, .heads = 3, .depth = 3, .key_keep = true}},
       {{.pattern = members(2, 2, 3), .batch = 2, .heads = 2, .depth = 2, .key_keep = true}},
       {{.pattern = {2, blocks, 2, Fill::kSkewed, 1, 2, 3}, .value_depth = 2, .key_keep = true}},
       {{.pattern = {blocks, 1, 1, Fill::kBanded, 1, 3, 2}, .depth = 2}}});
}

TEST_P(BackendTest, AttentionGradComputesOnlyWhatIsWanted) {
  EdgeSample sample = WithEverything({kSmall, 1, 2, 3, 5}, true);
  sample.results = kValueGradient;
  sample.hub_edges = 140;
  Trial trial = EdgeTrial(sample, 0);
  EXPECT_OK(RunTrials(backend().stream(0), {&trial, 1}));
}

TEST_P(BackendTest, GraphAttentionKeepsSpecialValues) {
  const AttentionSample specials = {.pattern = {.rows = 12, .cols = 30, .row_length = 2},
                                    .heads = 2,
                                    .depth = 2,
                                    .specials = true};
  CheckEdges(backend(), {kFloat32, kFloat16},
             {{.attention = specials, .graph = true, .bias = true}});
}

// Whole tiles and pieces of the row then weigh nothing.
TEST_P(BackendTest, GraphAttentionSkipsEdgesWhoseBiasIsMinusInfinity) {
  const int64_t edges = IsEmulated(backend()) ? 300 : 2500;
  for (const auto results : {kForward, kGradients}) {
    Trial trial = EdgeTrial({.attention = {.pattern = {.cols = edges, .fill = Fill::kSkewed}},
                             .results = results,
                             .graph = true,
                             .in_order = true,
                             .bias = true},
                            0);
    const Step& step = trial.work().steps[0];
    const Attention& op =
        results == kForward ? std::get<Attention>(step) : std::get<AttentionGrad>(step).forward;
    std::fill_n(const_cast<float*>(static_cast<const float*>(op.bias)), edges,
                -std::numeric_limits<float>::infinity());
    EXPECT_OK(RunTrials(backend().stream(0), {&trial, 1}));
    EXPECT_TRUE(std::ranges::all_of(trial.work().outputs[0].as<float>(),
                                    [](float x) { return std::isfinite(x); }));
  }
}

TEST_P(BackendTest, AttentionGradGivesTheSameBitsInAnyBatch) {
  EdgeSample sample = WithEverything({{.rows = 20, .cols = 9}, 1, 2, 3, 2}, true);
  sample.hub_edges = 150;
  for (const auto results : {kGradients, kNumberGradients}) {
    sample.results = results;
    std::vector<Trial> trials = TrialsOf(EdgeTrial, {sample, sample});
    const auto bytes = trials[1].work().outputs[0].as<const std::byte>();
    RunBatch(backend().stream(0), {&trials[1], 1});
    const std::vector<std::byte> alone(bytes.begin(), bytes.end());
    RunBatch(backend().stream(0), trials);
    EXPECT_TRUE(std::ranges::equal(alone, bytes));
  }
}

}  // namespace
}  // namespace matlane::kernels
