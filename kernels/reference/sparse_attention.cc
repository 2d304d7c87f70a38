#include "kernels/reference/sparse_attention.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "kernels/random.h"
#include "tensor/scalar.h"

namespace matlane::kernels {
namespace {

// A query and a key in one head. All but `head` are rows of arrays whose last axis is the depth.
struct Pair {
  int64_t head;
  int64_t query;
  int64_t key;
  int64_t edge;
};

// Calls visit(own, pairs) for each row of the pattern in each head. `own` is that row's query, or
// its key if the pattern is transposed.
template <typename Visit>
void ForEachRow(const Attention& op, bool transposed, Visit visit) {
  const Pattern& pattern = *op.pattern;
  const int64_t rows = pattern.rows * pattern.block_rows;
  const int64_t cols = pattern.cols * pattern.block_cols;
  for (int64_t own = 0; own < op.batch * rows * op.heads; ++own) {
    const int64_t head = own % op.heads;
    const int64_t b = own / op.heads / rows;
    const int64_t line =
        op.MemberOf(b, head) * pattern.rows + own / op.heads % rows / pattern.block_rows;
    std::vector<Pair> pairs;
    for (int64_t e = pattern.offsets()[line]; e < pattern.offsets()[line + 1]; ++e) {
      const int64_t edge = (op.edge_ids != nullptr ? op.edge_ids[e] : e) * op.heads + head;
      for (int64_t j = 0; j < pattern.block_cols; ++j) {
        const int64_t other =
            (b * cols + pattern.columns()[e] * pattern.block_cols + j) * op.heads + head;
        const Pair pair = {head, transposed ? other : own, transposed ? own : other, edge};
        if (op.key_keep == nullptr || op.key_keep[pair.key / op.heads] != 0) pairs.push_back(pair);
      }
    }
    visit(own, pairs);
  }
}

// The terms of one pair.
class Formulas {
 public:
  explicit Formulas(const Attention& op) : op_(op) {}

  DType arithmetic() const { return IsHalf(op_.dtype) ? DType::kFloat32 : op_.dtype; }

  double Value(const Pair& p, int64_t d) const {
    return At(op_.v, p.key * op_.value_depth + d) + At(op_.edge_v, p.edge * op_.value_depth + d);
  }

  double Score(const Pair& p) const {
    double sum = 0;
    for (int64_t d = 0; d < op_.depth; ++d) {
      sum += op_.additive ? Weight(p, d) * ScoreByWeight(p, d) : Query(p, d) * Key(p, d);
    }
    if (!op_.additive) sum *= op_.scale;
    if (op_.bias == nullptr) return sum;
    return sum + LoadScalar(op_.bias, arithmetic(), op_.shared_bias ? p.edge / op_.heads : p.edge);
  }

  // The score's derivatives.
  double ScoreByQuery(const Pair& p, int64_t d) const {
    return op_.additive ? Weight(p, d) * Slope(p, d) : op_.scale * Key(p, d);
  }
  double ScoreByKey(const Pair& p, int64_t d) const {
    return op_.additive ? ScoreByQuery(p, d) : op_.scale * Query(p, d);
  }
  double ScoreByWeight(const Pair& p, int64_t d) const {
    return Slope(p, d) * (Query(p, d) + Key(p, d));
  }

  // What dropout multiplies the softmax's weight by.
  double Factor(const Pair& p) const {
    if (op_.dropout == 0) return 1;
    return DropoutMask(op_.seed[0], op_.dropout).Keeps(p.edge) ? 1 / (1 - op_.dropout) : 0;
  }

 private:
  double At(const InputRef& x, int64_t index) const {
    return x == nullptr ? 0 : LoadScalar(x, op_.dtype, index);
  }
  double Query(const Pair& p, int64_t d) const { return At(op_.q, p.query * op_.depth + d); }
  double Key(const Pair& p, int64_t d) const {
    return At(op_.k, p.key * op_.depth + d) + At(op_.edge_k, p.edge * op_.depth + d);
  }
  double Slope(const Pair& p, int64_t d) const {
    return Query(p, d) + Key(p, d) > 0 ? 1 : op_.negative_slope;
  }
  double Weight(const Pair& p, int64_t d) const {
    return op_.weight == nullptr ? 1 : LoadScalar(op_.weight, arithmetic(), p.head * op_.depth + d);
  }

  const Attention& op_;
};

struct Statistics {
  // Of a row's scores.
  explicit Statistics(const std::vector<double>& scores) {
    for (const double score : scores) largest = std::max(largest, score);
    for (const double score : scores) sum += std::exp(score - largest);
  }

  double WeightOf(double score) const { return std::exp(score - largest) / sum; }

  double largest = -std::numeric_limits<double>::infinity();
  double sum = 0;
  double g_dot_y = 0;
};

template <typename Term>
std::vector<double> ForEachPair(const std::vector<Pair>& pairs, Term term) {
  std::vector<double> terms(pairs.size());
  std::transform(pairs.begin(), pairs.end(), terms.begin(), term);
  return terms;
}

// Row `row` of y, if that is wanted, is the sum over the pairs of weights[i] * term(pairs[i], d).
template <typename Term>
void StoreSums(const OutputRef& y, DType dtype, int64_t row, int64_t depth,
               const std::vector<Pair>& pairs, const std::vector<double>& weights, Term term) {
  for (int64_t d = 0; y != nullptr && d < depth; ++d) {
    double sum = 0;
    for (size_t i = 0; i < pairs.size(); ++i) sum += weights[i] * term(pairs[i], d);
    StoreScalar(y, dtype, row * depth + d, sum);
  }
}

class Backward {
 public:
  explicit Backward(const AttentionGrad& grad) : grad_(grad), op_(grad.forward), formulas_(op_) {}

  void RunQueries() {
    const int64_t parts = CeilDiv(op_.pattern->rows, grad_.queries_per_part);
    std::vector<double> dweight(grad_.dweight_parts != nullptr ? parts * op_.heads * op_.depth : 0);
    ForEachRow(op_, false, [&](int64_t query, const std::vector<Pair>& pairs) {
      const Statistics statistics = StoreStatistics(query, pairs);
      const std::vector<double> dscores =
          ForEachPair(pairs, [&](const Pair& p) { return ScoreGradient(p, statistics); });
      StoreSums(grad_.dq, op_.dtype, query, op_.depth, pairs, dscores,
                [&](const Pair& p, int64_t d) { return formulas_.ScoreByQuery(p, d); });
      for (size_t i = 0; i < pairs.size(); ++i) {
        const Pair& p = pairs[i];
        StoreEdgeGradients(p, DroppedWeight(p, statistics), dscores[i]);
        const int64_t part = query / op_.heads / grad_.queries_per_part * op_.heads + p.head;
        for (int64_t d = 0; !dweight.empty() && d < op_.depth; ++d) {
          dweight[part * op_.depth + d] += dscores[i] * formulas_.ScoreByWeight(p, d);
        }
      }
    });
    for (int64_t i = 0; i < std::ssize(dweight); ++i) {
      StoreScalar(grad_.dweight_parts, formulas_.arithmetic(), i, dweight[i]);
    }
  }

  void RunKeys() {
    ForEachRow(op_, true, [&](int64_t key, const std::vector<Pair>& pairs) {
      StoreSums(
          grad_.dk, op_.dtype, key, op_.depth, pairs,
          ForEachPair(pairs, [&](const Pair& p) { return ScoreGradient(p, LoadStatistics(p)); }),
          [&](const Pair& p, int64_t d) { return formulas_.ScoreByKey(p, d); });
      StoreSums(
          grad_.dv, op_.dtype, key, op_.value_depth, pairs,
          ForEachPair(pairs, [&](const Pair& p) { return DroppedWeight(p, LoadStatistics(p)); }),
          [&](const Pair& p, int64_t d) { return G(p, d); });
    });
  }

 private:
  double G(const Pair& p, int64_t d) const {
    return LoadScalar(grad_.g, op_.dtype, p.query * op_.value_depth + d);
  }

  // Rounded, so that the statistics can hold the largest exactly.
  double Score(const Pair& p) const {
    const double score = formulas_.Score(p);
    return op_.dtype == DType::kFloat64 ? score : CastScalar<float>(score);
  }

  double DroppedWeight(const Pair& p, const Statistics& statistics) const {
    return statistics.WeightOf(Score(p)) * formulas_.Factor(p);
  }

  double WeightGradient(const Pair& p) const {
    double sum = 0;
    for (int64_t d = 0; d < op_.value_depth; ++d) sum += G(p, d) * formulas_.Value(p, d);
    return sum * formulas_.Factor(p);
  }

  double ScoreGradient(const Pair& p, const Statistics& statistics) const {
    return statistics.WeightOf(Score(p)) * (WeightGradient(p) - statistics.g_dot_y);
  }

  Statistics StoreStatistics(int64_t query, const std::vector<Pair>& pairs) const {
    Statistics statistics(ForEachPair(pairs, [&](const Pair& p) { return Score(p); }));
    for (const Pair& p : pairs) {
      statistics.g_dot_y += statistics.WeightOf(Score(p)) * WeightGradient(p);
    }
    int64_t index = query * AttentionGrad::kStatistics;
    for (const double value : {statistics.largest, statistics.sum, statistics.g_dot_y}) {
      StoreScalar(grad_.statistics_out, formulas_.arithmetic(), index++, value);
    }
    return statistics;
  }

  Statistics LoadStatistics(const Pair& p) const {
    Statistics statistics({});
    int64_t index = p.query * AttentionGrad::kStatistics;
    for (double* value : {&statistics.largest, &statistics.sum, &statistics.g_dot_y}) {
      *value = LoadScalar(grad_.statistics, formulas_.arithmetic(), index++);
    }
    return statistics;
  }

  void StoreEdgeGradients(const Pair& pair, double weight, double dscore) const {
    if (grad_.dbias != nullptr) StoreScalar(grad_.dbias, formulas_.arithmetic(), pair.edge, dscore);
    StoreSums(grad_.dedge_k, op_.dtype, pair.edge, op_.depth, {pair}, {dscore},
              [&](const Pair& p, int64_t d) { return formulas_.ScoreByKey(p, d); });
    StoreSums(grad_.dedge_v, op_.dtype, pair.edge, op_.value_depth, {pair}, {weight},
              [&](const Pair& p, int64_t d) { return G(p, d); });
  }

  const AttentionGrad& grad_;
  const Attention& op_;
  const Formulas formulas_;
};

}  // namespace

void Compute(const Attention& op) {
  const Formulas formulas(op);
  ForEachRow(op, false, [&](int64_t query, const std::vector<Pair>& pairs) {
    std::vector<double> weights =
        ForEachPair(pairs, [&](const Pair& p) { return formulas.Score(p); });
    const Statistics statistics(weights);
    for (size_t i = 0; i < pairs.size(); ++i) {
      weights[i] = statistics.WeightOf(weights[i]) * formulas.Factor(pairs[i]);
    }
    StoreSums(op.y, op.dtype, query, op.value_depth, pairs, weights,
              [&](const Pair& p, int64_t d) { return formulas.Value(p, d); });
  });
}

void Compute(const AttentionGrad& op) {
  if (op.pass == BackwardPass::kKeys) return Backward(op).RunKeys();
  Backward(op).RunQueries();
}

}  // namespace matlane::kernels
