// Seeded trials of DenseAttention and its gradient.

#ifndef MATLANE_KERNELS_CHECK_DENSE_ATTENTION_SAMPLES_H_
#define MATLANE_KERNELS_CHECK_DENSE_ATTENTION_SAMPLES_H_

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "kernels/check/trial.h"

namespace matlane::kernels {

struct DenseAttentionSample {
  enum class Bias { kNone, kBool, kFloat, kFloat32 };

  int64_t queries = 1;
  int64_t keys = 1;
  int64_t depth = 1;
  int64_t value_depth = 1;
  int64_t batch = 1;
  int64_t heads = 1;
  // Query heads for each head of keys.
  int64_t group = 1;
  DType dtype = DType::kFloat32;
  double scale = 0.5;
  bool causal = false;
  std::optional<int64_t> window;
  // They add up to `queries`.
  std::vector<int64_t> lengths;
  // A float one is -inf in a quarter of its places.
  Bias bias = Bias::kNone;
  // Along which of [batch, heads, queries, keys] it varies.
  std::array<bool, 4> bias_varies = {true, true, true, true};
  // Added to the row strides of q, k and v, which it also misaligns.
  int64_t padding = 0;
  // Tokens whose q and g hold NaN, whose k holds NaN, and whose v holds infinity.
  std::vector<int64_t> bad_queries;
  std::vector<int64_t> bad_keys;
  std::vector<int64_t> bad_values;
  // The gradient's trial has the scores' gradients too.
  bool dscores = false;
};

Trial DenseAttentionTrial(const DenseAttentionSample& sample, uint64_t seed);
// Both passes. The gradients lie end to end in its output.
Trial DenseAttentionGradTrial(const DenseAttentionSample& sample, uint64_t seed);

}  // namespace matlane::kernels

#endif  // MATLANE_KERNELS_CHECK_DENSE_ATTENTION_SAMPLES_H_
