#include "kernels/check/self_check.h"

#include <algorithm>
#include <iterator>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "kernels/check/dense_attention_samples.h"
#include "kernels/check/edge_samples.h"
#include "kernels/check/reduce_samples.h"
#include "kernels/check/samples.h"
#include "kernels/check/spgemm_samples.h"

namespace matlane::kernels {
namespace {

using enum DType;

// One batch, and the routes that it must take on a backend which has them.
struct Case {
  std::vector<std::string> routes;
  std::vector<Trial> trials;
  // The trials are a batch each, instead.
  bool in_turn = false;
};

std::string RouteName(const char* method, DType dtype) {
  return absl::StrCat(method, "/", DTypeName(dtype));
}

// Keeps the trials away from libraries.
std::vector<Trial> Reproducible(std::vector<Trial> trials) {
  for (Trial& trial : trials) trial.work().reproducible = true;
  return trials;
}

std::vector<Case> FloatCases(DType dtype) {
  using Fill = PatternSample::Fill;
  const DType arithmetic = dtype == kFloat64 ? dtype : kFloat32;
  const auto route = [&](const char* method) { return RouteName(method, dtype); };
  const auto kernel = [&](const char* method) { return RouteName(method, arithmetic); };
  // Its full row is long enough to be cut into pieces.
  const PatternSample skewed = {.rows = 6, .cols = 150, .fill = Fill::kSkewed};
  const PatternSample blocks = {2, 2, 1, Fill::kBanded, 1, /*block_rows=*/16, /*block_cols=*/16};
  const DenseAttentionSample causal = {
      .queries = 5, .keys = 7, .depth = 4, .value_depth = 3, .dtype = dtype, .causal = true};
  // Two of these leave a gap, so that no stride leads through all four members.
  const GemmSample pair = {.m = 3, .n = 8, .k = 8, .count = 2, .a = dtype};
  std::vector<MapSample> maps = {{.shape = {5, 9}, .dtype = dtype, .transposed_a = true}};
  for (const MapFunctionInfo& info : kMapFunctions) {
    maps.push_back({.chain = {info.function}, .shape = {37}, .dtype = dtype, .parameter = 0.5});
  }
  return {
      {{route("cublas_strided")},
       TrialsOf(GemmTrial, {{.m = 40, .n = 48, .k = 32, .count = 2, .a = dtype, .trans_b = true}})},
      {{route("cublaslt_bias")},
       TrialsOf(GemmTrial, {{.m = 5, .n = 16, .k = 8, .a = dtype, .trans_b = true, .bias = true}})},
      {{route("cublas_pointer_array")}, TrialsOf(GemmTrial, {pair, pair})},
      {{route("cublas_grouped")},
       TrialsOf(GemmTrial, {pair, {.m = 8, .n = 16, .k = 8, .a = dtype}})},
      {{route("cublas_strided"), kernel("gemm_epilogue")},
       TrialsOf(GemmTrial, {{.m = 5, .n = 7, .k = 9, .a = dtype, .beta = 2, .bias = true}})},
      {{route("cublas_strided"), kernel("gemm_epilogue")},
       TrialsOf(GemmTrial, {{.m = 5, .n = 7, .k = 2, .a = dtype, .chain = true}})},
      {{kernel("gemm_tiled"), kernel("gemm_dot")},
       Reproducible(TrialsOf(GemmTrial, {{.m = 66, .n = 10, .k = 20, .a = dtype},
                                         {.m = 2, .n = 3, .k = 70, .a = dtype, .trans_b = true}}))},
      {{route("cusparse_sddmm")}, TrialsOf(SddmmTrial, {{blocks, 16, dtype}})},
      {{route("cusparse_spmm")}, TrialsOf(SpmmTrial, {{skewed, 2, dtype}})},
      {{route("sddmm")}, Reproducible(TrialsOf(SddmmTrial, {{skewed, 9, dtype}}))},
      {{route("spmm"), route("spmm_merge")},
       Reproducible(TrialsOf(SpmmTrial, {{skewed, 9, dtype}}))},
      {{route("spmm_extreme"), route("spmm_extreme_merge")},
       TrialsOf(SpmmTrial,
                {{.pattern = skewed, .width = 8, .dtype = dtype, .reduce = Reduction::kMax}})},
      {{route("attention"), route("attention_merge")},
       TrialsOf(AttentionTrial,
                {{.pattern = skewed, .depth = 9, .value_depth = 9, .dtype = dtype}})},
      {{kernel("dense_attention")}, TrialsOf(DenseAttentionTrial, {causal})},
      {{kernel("dense_attention_queries"), kernel("dense_attention_keys")},
       TrialsOf(DenseAttentionGradTrial, {causal})},
      {{route("edge_softmax"), route("attention_grad"), route("attention_grad_merge")},
       TrialsOf(EdgeTrial,
                {{.attention = {.pattern = {.rows = 2, .cols = 120, .fill = Fill::kSkewed},
                                .depth = 2,
                                .value_depth = 2,
                                .dtype = dtype},
                  .graph = true,
                  .additive = true,
                  .weight = true,
                  .bias = true,
                  .dropout = 0.25}})},
      {{route("softmax")},
       TrialsOf(SoftmaxTrial, {{.pattern = skewed, .dtype = dtype, .skip = 1}})},
      {{route("softmax_grad")}, TrialsOf(SoftmaxGradTrial, {{.pattern = skewed, .dtype = dtype}})},
      {{route("log_softmax")},
       TrialsOf(SoftmaxTrial, {{.pattern = skewed, .dtype = dtype, .skip = 1, .logarithm = true}})},
      {{kernel("sum")},
       TrialsOf(SumTrial, {{.outer = 2, .length = 150, .inner = 5, .dtype = dtype}})},
      {{route("layer_norm")},
       TrialsOf(LayerNormTrial, {{.rows = 3, .width = 20, .dtype = dtype},
                                 {.width = 20, .dtype = dtype, .centered = false}})},
      {{RouteName("gather", kUInt8)},
       TrialsOf(GatherTrial, {{.count = 9, .width = 3, .dtype = dtype}})},
      {{kernel("map")}, TrialsOf(MapTrial, maps)},
      {{route("dropout")}, TrialsOf(DropoutTrial, {{.count = 37, .dtype = dtype}})},
  };
}

// For a dtype that is summed in float32.
std::vector<Case> LeanCases(DType dtype) {
  const auto route = [&](const char* method) { return RouteName(method, dtype); };
  const PatternSample skewed = {.rows = 4, .cols = 135, .fill = PatternSample::Fill::kSkewed};
  const AttentionSample attention = {
      .pattern = {3, 9}, .heads = 2, .depth = 8, .value_depth = 8, .dtype = dtype};
  const std::vector<MapFunction> chain = {MapFunction::kAdd, MapFunction::kSilu};
  return {
      {{route("sddmm_lean")}, Reproducible(TrialsOf(SddmmTrial, {{{6, 20}, 24, dtype}}))},
      {{route("spmm_lean")}, Reproducible(TrialsOf(SpmmTrial, {{skewed, 16, dtype}}))},
      {{route("attention_lean")},
       TrialsOf(EdgeTrial, {{attention, EdgeSample::Results::kForward},
                            {.attention = attention,
                             .results = EdgeSample::Results::kForward,
                             .graph = true,
                             .additive = true,
                             .weight = true,
                             .bias = true,
                             .dropout = 0.25}})},
      {{route("softmax_lean")}, TrialsOf(SoftmaxTrial, {{.pattern = skewed, .dtype = dtype}})},
      {{RouteName("map_lean", kFloat32)},
       TrialsOf(MapTrial, {{.chain = chain, .shape = {3, 16}, .dtype = dtype}})},
  };
}

// For a half type.
std::vector<Case> TensorCoreCases(DType dtype) {
  const auto route = [&](const char* method) { return RouteName(method, dtype); };
  const PatternSample full = {.rows = 16, .cols = 24, .global_cols = 24};
  const DenseAttentionSample causal = {
      .queries = 9, .keys = 20, .depth = 16, .value_depth = 8, .dtype = dtype, .causal = true};
  return {
      {{route("gemm_wide_mma")},
       Reproducible(TrialsOf(GemmTrial, {{.m = 65, .n = 40, .k = 64, .a = dtype}}))},
      {{route("gemm_thin_mma")},
       TrialsOf(GemmTrial, {{.m = 2, .n = 16, .k = 64, .a = dtype, .b = kInt8, .trans_b = true}})},
      {{route("sddmm_mma")}, Reproducible(TrialsOf(SddmmTrial, {{full, 16, dtype}}))},
      {{route("attention_mma")},
       TrialsOf(
           AttentionTrial,
           {{.pattern = full, .depth = 16, .value_depth = 8, .dtype = dtype, .key_keep = true}})},
      {{route("dense_attention_mma")}, TrialsOf(DenseAttentionTrial, {causal})},
      {{route("dense_attention_grad_mma")}, TrialsOf(DenseAttentionGradTrial, {causal})},
  };
}

// For a dtype that arithmetic is done in.
std::vector<Case> TiesCases(DType dtype) {
  const auto sample = [&](Ties::Use use) {
    return ProductSample{.pattern = {6, 20}, .width = 8, .dtype = dtype, .ties = use};
  };
  return {{{RouteName("spmm_ties", dtype)},
           TrialsOf(SpmmTrial, {sample(Ties::Use::kCount), sample(Ties::Use::kSelect)})},
          {{RouteName("sddmm_ties", dtype)}, TrialsOf(SddmmTrial, {sample(Ties::Use::kSelect)})}};
}

std::vector<MapSample> IntegerMaps() {
  std::vector<MapSample> maps = {{.shape = {37}, .dtype = kInt32, .y = kInt64}};
  for (const MapFunctionInfo& info : kMapFunctions) {
    if (info.takes_integers())
      maps.push_back({.chain = {info.function}, .shape = {37}, .dtype = kInt64});
  }
  return maps;
}

// Runs of one program, a product and a map, on different inputs. A GPU replays the last.
std::vector<Trial> RunsOfAProgram() {
  constexpr int64_t kSide = 8;
  std::vector<Trial> runs = TrialsOf<GemmSample>(GemmTrial, {3, {kSide, kSide, kSide}});
  for (Trial& run : runs) {
    const OutputRef product = run.Scratch(kFloat32, kSide * kSide);
    std::vector<Step>& steps = run.work().steps;
    const OutputRef y = std::exchange(std::get<Gemm>(steps[0]).groups[0].y.data, product);
    steps.emplace_back(Map{.shape = {kSide * kSide},
                           .a = {product, kFloat32, {1}},
                           .chain = {{MapFunction::kNegative}},
                           .y = {y, kFloat32, {1}}});
  }
  return runs;
}

std::vector<Case> AllCases() {
  std::vector<Case> cases = {
      {{RouteName("sum", kInt64)}, TrialsOf(SumTrial, {{.length = 150, .dtype = kInt8}})},
      {{RouteName("extreme", kUInt8)},
       TrialsOf(ExtremeTrial, {{.length = 150}, {.length = 40, .inner = 3, .dtype = kFloat16}})},
      {{RouteName("top_k_tiles", kUInt8), RouteName("top_k_merge", kUInt8)},
       TrialsOf(ExtremeTrial, {{.length = 1100, .k = 300}})},
      {{RouteName("index_check", kUInt8)},
       TrialsOf(TakeTrial, {{.rows = 5, .count = 40, .faults = {33}, .shows_fault = true}})},
      {{RouteName("cublas_strided", kInt8), RouteName("gemm_epilogue", kInt32)},
       TrialsOf(
           GemmTrial,
           {{.m = 16, .n = 16, .k = 64, .a = kInt8, .y = kInt32, .trans_b = true, .beta = 1}})},
      {{RouteName("spgemm_rows", kFloat64), RouteName("spgemm_sample", kFloat64)},
       TrialsOf(SpgemmTrial, {{.mode = Spgemm::Mode::kCount, .output = SpgemmSample::kCounts},
                              {.mode = Spgemm::Mode::kFill, .cols = 1 << 20, .dtype = kFloat16},
                              {.mode = Spgemm::Mode::kTopK, .output = SpgemmSample::kColumns},
                              {.mode = Spgemm::Mode::kSample, .dtype = kBFloat16},
                              {.mode = Spgemm::Mode::kSampleDots, .dtype = kFloat64}})},
      {{RouteName("gemm_tiled", kInt32), RouteName("gemm_dot", kInt32)},
       TrialsOf(GemmTrial, {{.m = 10, .n = 12, .k = 20, .a = kUInt8, .b = kInt8, .y = kInt32},
                            {.m = 8, .n = 8, .k = 64, .a = kUInt8, .b = kInt8, .y = kInt32}})},
      {{RouteName("map", kInt64)}, TrialsOf(MapTrial, IntegerMaps())},
      {{RouteName("cuda_graph", kUInt8)}, RunsOfAProgram(), /*in_turn=*/true},
  };
  std::vector<Case> floats;
  for (const DType dtype : kAllDTypes) {
    if (!IsFloat(dtype)) continue;
    const auto add = [&](std::vector<Case> more) {
      std::ranges::move(more, std::back_inserter(floats));
    };
    add(FloatCases(dtype));
    if (dtype != kFloat64) add(LeanCases(dtype));
    add(IsHalf(dtype) ? TensorCoreCases(dtype) : TiesCases(dtype));
  }
  cases.insert(cases.begin(), floats.begin(), floats.end());
  return cases;
}

const RouteStats* Find(const std::vector<RouteStats>& routes, const std::string& name) {
  const auto found = std::find_if(routes.begin(), routes.end(),
                                  [&](const RouteStats& route) { return route.name == name; });
  return found == routes.end() ? nullptr : &*found;
}

absl::Status RunCase(Backend& backend, int stream_index, Case& checked) {
  const std::vector<RouteStats> before = backend.routes();
  AsIfLarge stream(backend.stream(stream_index));
  const std::span<Trial> trials = checked.trials;
  const size_t batch = checked.in_turn ? 1 : trials.size();
  for (size_t first = 0; first < trials.size(); first += batch) {
    RETURN_IF_ERROR(RunTrials(stream, trials.subspan(first, batch)));
  }
  const std::vector<RouteStats> after = backend.routes();
  for (size_t i = 0; i < before.size(); ++i) {
    if (after[i].refusals > before[i].refusals) return absl::OkStatus();
  }
  for (const std::string& name : checked.routes) {
    const RouteStats* route = Find(before, name);
    if (route == nullptr) continue;
    // A case's later routes follow from its first.
    if (!route->enabled) break;
    if (Find(after, name)->launches == route->launches) {
      return absl::InternalError(
          absl::StrCat(checked.trials[0].name(), ": it did not take the route ", name));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status SelfCheck(Backend& backend) {
  std::set<std::string> covered;
  for (Case& each : AllCases()) {
    for (int stream = 0; stream < backend.info().streams; ++stream) {
      RETURN_IF_ERROR(RunCase(backend, stream, each));
    }
    covered.insert(each.routes.begin(), each.routes.end());
  }
  for (const RouteStats& route : backend.routes()) {
    if (!covered.contains(route.name)) {
      return absl::InternalError(absl::StrCat("no case takes the route ", route.name));
    }
  }
  return absl::OkStatus();
}

}  // namespace matlane::kernels
