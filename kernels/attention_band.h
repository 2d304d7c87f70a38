// Which keys a query of DenseAttention may see, and what its backward passes hand each other.

#ifndef MATLANE_KERNELS_ATTENTION_BAND_H_
#define MATLANE_KERNELS_ATTENTION_BAND_H_

#include <algorithm>
#include <cstdint>

#include "kernels/attention.h"

namespace matlane::kernels {

// DenseAttentionGrad's statistics are [batch, heads, queries, kQueryStatistics]. A key's weight is
// exp(score - highest) * inverse total. A logarithm of the total would be lost beside a huge bias.
enum QueryStatistic {
  kHighestScore,
  // 0 for a query with no key.
  kInverseTotal,
  // The weighted mean of g . v.
  kMeanDot,
  kQueryStatistics,
};

template <typename Real>
constexpr Real InverseTotal(Real total) {
  return total == 0 ? 0 : 1 / total;
}

struct TokenRange {
  constexpr int64_t size() const { return end - first; }

  int64_t first = 0;
  int64_t end = 0;
};

// Query i may see the keys from i + low up to i + high.
struct AttentionBand {
  static AttentionBand Of(const DenseAttention& op) {
    const int64_t unlimited = op.queries + op.keys;
    const int64_t window = std::min(op.window.value_or(unlimited), unlimited);
    const int64_t own = op.keys - op.queries;
    return {own - window + 1, own + (op.causal ? 1 : window)};
  }

  // The queries that may see a key.
  constexpr AttentionBand Transposed() const { return {1 - high, 1 - low}; }

  // Those of `others` that any of `tokens`, which are not empty, may meet.
  constexpr TokenRange Reach(TokenRange tokens, TokenRange others) const {
    return {std::min(std::max(tokens.first + low, others.first), others.end),
            std::min(std::max(tokens.end - 1 + high, others.first), others.end)};
  }

  // Whether each of `tokens` may meet all of `others`.
  constexpr bool Covers(TokenRange tokens, TokenRange others) const {
    return tokens.end - 1 + low <= others.first && others.end <= tokens.first + high;
  }

  int64_t low = 0;
  int64_t high = 0;
};

// A bound on the pairs of a query and a key that take part, over all members and heads. It needs
// the offsets bound.
inline double MostPairs(const DenseAttention& op) {
  const AttentionBand band = AttentionBand::Of(op);
  const auto pairs = [&](int64_t queries, int64_t keys) {
    return static_cast<double>(queries) * std::min(keys, band.high - band.low);
  };
  double sum = op.sequences == 0 ? pairs(op.queries, op.keys) : 0;
  for (int64_t s = 0; s < op.sequences; ++s) {
    const int64_t length = op.offsets[s + 1] - op.offsets[s];
    sum += pairs(length, length);
  }
  return sum * op.batch * op.heads;
}

}  // namespace matlane::kernels

#endif  // MATLANE_KERNELS_ATTENTION_BAND_H_
