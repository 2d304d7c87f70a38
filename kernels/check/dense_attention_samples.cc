#include "kernels/check/dense_attention_samples.h"

#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

#include "absl/strings/str_cat.h"
#include "kernels/attention_band.h"
#include "tensor/scalar.h"

namespace matlane::kernels {
namespace {

using Sample = DenseAttentionSample;

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr double kInfinity = std::numeric_limits<double>::infinity();

Trial NewTrial(const char* primitive, const Sample& s, uint64_t seed) {
  const std::vector<int64_t> sizes = {s.batch, s.heads, s.queries, s.keys, s.depth, s.value_depth};
  return {
      absl::StrCat(primitive, " ", DTypeName(s.dtype), " ", FormatShape(sizes), ", seed ", seed),
      seed};
}

MatrixView RandomTokens(Trial& trial, const Sample& s, int64_t tokens, int64_t width,
                        int64_t padding, const std::vector<int64_t>& bad_tokens, double bad_value) {
  if (width == 0) return {.dtype = s.dtype};
  const int64_t stride = width + padding;
  const OutputRef data = trial.Input(s.dtype, s.batch * tokens * stride, padding);
  for (const int64_t token : bad_tokens) {
    for (int64_t i = 0; i < s.batch * width; ++i) {
      StoreScalar(data, s.dtype, (i / width * tokens + token) * stride + i % width, bad_value);
    }
  }
  return {data, s.dtype, stride, 1, tokens * stride};
}

StridedView RandomBias(Trial& trial, const Sample& s) {
  const int64_t shape[] = {s.batch, s.heads, s.queries, s.keys};
  StridedView bias = {.dtype = s.bias == Sample::Bias::kBool    ? DType::kBool
                               : s.bias == Sample::Bias::kFloat ? s.dtype
                                                                : DType::kFloat32};
  if (s.dtype == DType::kFloat64 && bias.dtype == DType::kFloat32) bias.dtype = s.dtype;
  int64_t size = 1;
  for (int axis = 3; axis >= 0; --axis) {
    if (s.bias_varies[axis]) bias.strides[axis] = std::exchange(size, size * shape[axis]);
  }
  const OutputRef data = trial.Input(bias.dtype, size);
  for (int64_t i = 0; IsFloat(bias.dtype) && i < size; ++i) {
    if (trial.random()() % 4 == 0) StoreScalar(data, bias.dtype, i, -kInfinity);
  }
  bias.data = data;
  return bias;
}

DenseAttention RandomStep(Trial& trial, const Sample& s) {
  DenseAttention op = {s.batch,           s.queries, s.keys,       s.heads,
                       s.heads / s.group, s.depth,   s.value_depth};
  op.q = RandomTokens(trial, s, s.queries, op.heads * s.depth, s.padding, s.bad_queries, kNan);
  op.k = RandomTokens(trial, s, s.keys, op.kv_heads * s.depth, s.padding, s.bad_keys, kNan);
  op.v = RandomTokens(trial, s, s.keys, op.kv_heads * s.value_depth, s.padding, s.bad_values,
                      kInfinity);
  op.scale = s.scale;
  op.causal = s.causal;
  op.window = s.window;
  if (!s.lengths.empty()) {
    std::vector<int64_t> offsets(s.lengths.size() + 1);
    std::partial_sum(s.lengths.begin(), s.lengths.end(), offsets.begin() + 1);
    op.sequences = std::ssize(s.lengths);
    op.offsets = trial.Input(Buffer::Adopt(std::move(offsets)));
  }
  if (s.bias != Sample::Bias::kNone) op.bias = RandomBias(trial, s);
  return op;
}

// A score's error moves its weight in proportion. Its terms have random signs.
double ScoreMagnitude(const Sample& s) { return 2 + std::fabs(s.scale) * std::sqrt(s.depth); }

}  // namespace

Trial DenseAttentionTrial(const Sample& s, uint64_t seed) {
  Trial trial = NewTrial("DenseAttention", s, seed);
  DenseAttention op = RandomStep(trial, s);
  op.y = trial.Output(s.dtype, s.batch * s.queries * s.heads * s.value_depth,
                      {s.keys + s.depth, ScoreMagnitude(s)});
  trial.work().steps.emplace_back(op);
  return trial;
}

Trial DenseAttentionGradTrial(const Sample& s, uint64_t seed) {
  Trial trial = NewTrial("DenseAttentionGrad", s, seed);
  const DenseAttention f = RandomStep(trial, s);
  const InputRef g =
      RandomTokens(trial, s, s.queries, s.heads * s.value_depth, 0, s.bad_queries, kNan).data;
  const OutputRef statistics = trial.Scratch(s.dtype == DType::kFloat64 ? s.dtype : DType::kFloat32,
                                             s.batch * s.heads * s.queries * kQueryStatistics);
  const int64_t dq = s.batch * s.queries * s.heads * s.depth;
  const int64_t dk = s.batch * s.keys * f.kv_heads * s.depth;
  const int64_t dv = s.batch * s.keys * f.kv_heads * s.value_depth;
  const int64_t dscores = s.dscores ? s.batch * s.heads * s.queries * s.keys : 0;
  const double magnitude = ScoreMagnitude(s) * std::sqrt(s.value_depth);
  OutputRef next =
      trial.Output(s.dtype, dq + dk + dv + dscores,
                   {s.group * s.queries + s.keys + s.depth + s.value_depth, magnitude, magnitude});
  const auto take = [&](int64_t count) {
    return count == 0 ? nullptr : std::exchange(next, next.Advanced(count * SizeOf(s.dtype)));
  };
  std::vector<Step>& steps = trial.work().steps;
  steps.emplace_back(
      DenseAttentionGrad{.forward = f, .g = g, .statistics_out = statistics, .dq = take(dq)});
  steps.emplace_back(DenseAttentionGrad{.pass = BackwardPass::kKeys,
                                        .forward = f,
                                        .g = g,
                                        .statistics = statistics,
                                        .dk = take(dk),
                                        .dv = take(dv)});
  if (s.dscores) {
    steps.emplace_back(DenseAttentionGrad{.forward = f, .g = g, .dscores = take(dscores)});
  }
  return trial;
}

}  // namespace matlane::kernels
