#include "kernels/reference/dense_attention.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "tensor/scalar.h"

namespace matlane::kernels {
namespace {

constexpr double kExcluded = -std::numeric_limits<double>::infinity();

struct WeightedKey {
  int64_t key;
  double weight;
  double score_gradient = 0;
};

// One query of one head.
class Query {
 public:
  Query(const DenseAttention& op, int64_t member, int64_t head, int64_t index)
      : op_(op), member_(member), head_(head), index_(index) {}

  double Q(int64_t d) const { return At(op_.q, index_, head_ * op_.depth + d); }
  double K(int64_t key, int64_t d) const { return At(op_.k, key, kv_head() * op_.depth + d); }
  double V(int64_t key, int64_t d) const { return At(op_.v, key, kv_head() * op_.value_depth + d); }

  // Rows of contiguous [batch, queries, heads], [batch, keys, kv_heads] and [batch, heads,
  // queries].
  int64_t row() const { return (member_ * op_.queries + index_) * op_.heads + head_; }
  int64_t KeyRow(int64_t key) const {
    return (member_ * op_.keys + key) * op_.kv_heads + kv_head();
  }
  int64_t score_row() const { return (member_ * op_.heads + head_) * op_.queries + index_; }

  // Only the keys that take part.
  std::vector<WeightedKey> Weights() const {
    std::vector<WeightedKey> keys;
    double highest = kExcluded;
    for (int64_t key = 0; key < op_.keys; ++key) {
      const double score = Sees(key) ? Score(key) : kExcluded;
      if (score != kExcluded) keys.push_back({key, score});
      highest = std::max(highest, score);
    }
    double total = 0;
    for (WeightedKey& each : keys) total += each.weight = std::exp(each.weight - highest);
    for (WeightedKey& each : keys) each.weight /= total;
    return keys;
  }

 private:
  int64_t kv_head() const { return head_ / (op_.heads / op_.kv_heads); }

  double At(const MatrixView& x, int64_t token, int64_t col) const {
    return LoadScalar(x.data, x.dtype, x.Index(member_, token, col));
  }

  bool Sees(int64_t key) const {
    const int64_t own = index_ + op_.keys - op_.queries;
    if ((op_.causal && key > own) || (op_.window && std::abs(key - own) >= *op_.window)) {
      return false;
    }
    const auto sequence_of = [&](int64_t token) {
      const int64_t* offsets = op_.offsets;
      return std::upper_bound(offsets, offsets + op_.sequences, token);
    };
    return sequence_of(key) == sequence_of(index_);
  }

  double Score(int64_t key) const {
    double bias = 0;
    if (op_.bias.data != nullptr) {
      const Extents& s = op_.bias.strides;
      bias = LoadScalar(op_.bias.data, op_.bias.dtype,
                        member_ * s[0] + head_ * s[1] + index_ * s[2] + key * s[3]);
      if (op_.bias.dtype == DType::kBool) bias = bias != 0 ? 0 : kExcluded;
    }
    if (bias == kExcluded) return kExcluded;
    double dot = 0;
    for (int64_t d = 0; d < op_.depth; ++d) dot += Q(d) * K(key, d);
    return op_.scale * dot + bias;
  }

  const DenseAttention& op_;
  int64_t member_;
  int64_t head_;
  int64_t index_;
};

template <typename Visit>
void ForEachQuery(const DenseAttention& op, Visit visit) {
  for (int64_t member = 0; member < op.batch; ++member) {
    for (int64_t head = 0; head < op.heads; ++head) {
      for (int64_t i = 0; i < op.queries; ++i) visit(Query(op, member, head, i));
    }
  }
}

// A gradient while it is added up. It stays empty unless it is wanted.
class Gradient {
 public:
  Gradient(OutputRef output, int64_t size) : output_(output), sums_(output != nullptr ? size : 0) {}

  void Add(int64_t index, double term) {
    if (!sums_.empty()) sums_[index] += term;
  }

  void Store(DType dtype) const {
    for (size_t i = 0; i < sums_.size(); ++i) StoreScalar(output_, dtype, i, sums_[i]);
  }

 private:
  OutputRef output_;
  std::vector<double> sums_;
};

}  // namespace

void Compute(const DenseAttention& op) {
  ForEachQuery(op, [&](const Query& query) {
    const std::vector<WeightedKey> keys = query.Weights();
    for (int64_t d = 0; d < op.value_depth; ++d) {
      double sum = 0;
      for (const WeightedKey& each : keys) sum += each.weight * query.V(each.key, d);
      StoreScalar(op.y, op.q.dtype, query.row() * op.value_depth + d, sum);
    }
  });
}

// Both passes work from the operands alone, and so neither write nor read the statistics.
void Compute(const DenseAttentionGrad& op) {
  const DenseAttention& f = op.forward;
  Gradient dq(op.dq, SatMul(f.batch, f.queries, f.heads, f.depth));
  Gradient dk(op.dk, SatMul(f.batch, f.keys, f.kv_heads, f.depth));
  Gradient dv(op.dv, SatMul(f.batch, f.keys, f.kv_heads, f.value_depth));
  Gradient dscores(op.dscores, SatMul(f.batch, f.heads, f.queries, f.keys));
  ForEachQuery(f, [&](const Query& query) {
    std::vector<WeightedKey> keys = query.Weights();
    double mean_dot = 0;
    for (WeightedKey& each : keys) {
      for (int64_t d = 0; d < f.value_depth; ++d) {
        const double g = LoadScalar(op.g, f.q.dtype, query.row() * f.value_depth + d);
        each.score_gradient += g * query.V(each.key, d);
        dv.Add(query.KeyRow(each.key) * f.value_depth + d, each.weight * g);
      }
      mean_dot += each.weight * each.score_gradient;
    }
    for (WeightedKey& each : keys) {
      each.score_gradient = each.weight * (each.score_gradient - mean_dot);
      dscores.Add(query.score_row() * f.keys + each.key, each.score_gradient);
      for (int64_t d = 0; d < f.depth; ++d) {
        dq.Add(query.row() * f.depth + d, f.scale * each.score_gradient * query.K(each.key, d));
        dk.Add(query.KeyRow(each.key) * f.depth + d, f.scale * each.score_gradient * query.Q(d));
      }
    }
  });
  for (const Gradient* gradient : {&dq, &dk, &dv, &dscores}) gradient->Store(f.q.dtype);
}

}  // namespace matlane::kernels
