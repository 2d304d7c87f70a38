#include "kernels/cpu/few_queries.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/cpu/attention_tile.h"
#include "kernels/cpu/simd/convert.h"
#include "kernels/cpu/simd/elementwise.h"
#include "kernels/cpu/simd/gemm_block.h"
#include "kernels/cpu/simd/softmax.h"
#include "kernels/cpu/views.h"

namespace matlane::kernels::cpu {
namespace {

// A row is one query of one head.
constexpr int64_t kMostRows = 64;
constexpr int64_t kBlockKeys = 256;
// How many keys add to the sums between two stores of them.
constexpr int64_t kKeysAtOnce = 32;
constexpr double kNanosecondsPerElement = 0.06;

// Neighbouring heads of one member. They go over the keys together, and so read k and v in the
// order in which these lie. No row's result depends on which others are there.
template <typename T>
class FewQueries {
 public:
  FewQueries(const DenseAttention& op, int64_t member, int64_t first_head, int64_t heads,
             Worker& worker)
      : op_(op),
        member_(member),
        band_(AttentionBand::Of(op)),
        worker_(worker),
        rows_(worker.Scratch<Scratch>().rows, heads * op.queries) {
    for (int64_t i = 0; i < std::ssize(rows_); ++i) {
      Row& row = rows_[i];
      row.head = first_head + i / op.queries;
      row.query = i % op.queries;
      const int64_t kv_head = row.head / (op.heads / op.kv_heads);
      row.k_col = op.k.Index(member, 0, kv_head * op.depth);
      row.v_col = op.v.Index(member, 0, kv_head * op.value_depth);
      row.q = ReadRow(op.q, member, row.query, row.head * op.depth, op.depth, row.widened_q);
      row.highest = std::numeric_limits<T>::lowest();
      row.total = 0;
      std::fill_n(row.totals, op.value_depth, 0);
    }
  }

  void Run() {
    const TokenRange reach = band_.Reach({0, op_.queries}, {0, op_.keys});
    ForEachSlice(reach.size(), kBlockKeys, std::ssize(rows_) * (op_.depth + op_.value_depth),
                 worker_, [&](int64_t start, int64_t length) {
                   AddBlock({reach.first + start, reach.first + start + length});
                 });
    const Sink y = {op_.y, op_.q.dtype, op_.heads * op_.value_depth};
    for (Row& row : rows_) {
      const double factor = InverseTotal(row.total);
      WriteAs(y.From(member_ * op_.queries + row.query, row.head * op_.value_depth), 1,
              op_.value_depth, row.sums, [&](Rows<T> to) {
                for (int64_t d = 0; d < op_.value_depth; ++d) {
                  to.data[d] = static_cast<T>(row.totals[d] * factor);
                }
              });
    }
  }

 private:
  static constexpr T kExcluded = -std::numeric_limits<T>::infinity();

  struct Row {
    alignas(64) T widened_q[kDepthSlice];
    T scores[kBlockKeys];
    T weights[kBlockKeys];
    // The block's weighted values, and those of all blocks so far.
    T sums[kDepthSlice];
    double totals[kDepthSlice];
    double total;
    T highest;
    double shrink;
    bool excludes_some;
    const T* q;
    int64_t head;
    int64_t query;
    int64_t k_col;
    int64_t v_col;
  };
  struct Scratch {
    Row rows[kMostRows];
  };

  void AddBlock(TokenRange block) {
    const GemmKernels<T>& gemm = std::get<GemmKernels<T>>(AllGemmKernels());
    const Source k = Source{op_.k.data, op_.k.dtype, op_.k.row_stride}.From(block.first);
    const Source v = Source{op_.v.data, op_.v.dtype, op_.v.row_stride}.From(block.first);
    for (int64_t j = 0; j < block.size(); j += kLinesAtOnce) {
      const int64_t count = std::min<int64_t>(kLinesAtOnce, block.size() - j);
      for (Row& row : rows_) {
        gemm.dots(row.q, k.From(j, row.k_col), count, op_.depth, row.scores + j);
      }
    }
    for (Row& row : rows_) Weigh(block, row);
    for (int64_t j = 0; j < block.size(); j += kKeysAtOnce) {
      const int64_t end = std::min(j + kKeysAtOnce, block.size());
      for (Row& row : rows_) {
        // Goes by runs of keys that take part.
        for (int64_t first = j, stop = 0; first < end; first = stop + 1) {
          stop = row.excludes_some
                     ? std::find(row.scores + first, row.scores + end, kExcluded) - row.scores
                     : end;
          if (stop == first) continue;
          gemm.add_rows(row.weights + first, v.From(first, row.v_col), stop - first,
                        op_.value_depth, row.sums);
        }
      }
    }
    for (Row& row : rows_) {
      for (int64_t d = 0; d < op_.value_depth; ++d) {
        row.totals[d] = row.totals[d] * row.shrink + row.sums[d];
      }
    }
  }

  // Turns a row's dots into scores and weights.
  void Weigh(TokenRange block, Row& row) {
    const int64_t count = block.size();
    Elementwise<T>().scale_add(static_cast<T>(op_.scale), row.scores, 0, nullptr, count,
                               row.scores);
    if (op_.bias.data != nullptr) AddBias(block, row);
    const TokenRange seen = band_.Reach({row.query, row.query + 1}, block);
    std::fill(row.scores, row.scores + (seen.first - block.first), kExcluded);
    std::fill(row.scores + (seen.end - block.first), row.scores + count, kExcluded);
    row.excludes_some = std::find(row.scores, row.scores + count, kExcluded) != row.scores + count;

    const T before = row.highest;
    row.highest = SoftmaxParts<T>().max(row.scores, count, before);
    row.shrink = row.total == 0 ? 0 : std::exp(double{before} - row.highest);
    row.total = row.total * row.shrink +
                SoftmaxParts<T>().exp(row.scores, count, row.highest, 1, row.weights);
    std::fill_n(row.sums, op_.value_depth, 0);
  }

  void AddBias(TokenRange block, Row& row) {
    const bool keeps = op_.bias.dtype == DType::kBool;
    const Extents& strides = op_.bias.strides;
    const MatrixView view = {op_.bias.data.Advanced(member_ * strides[0] * SizeOf(op_.bias.dtype)),
                             keeps ? DType::kUInt8 : op_.bias.dtype, strides[2], strides[3],
                             strides[1]};
    const T* bias = ReadRow(view, row.head, row.query, block.first, block.size(), row.weights);
    for (int64_t j = 0; j < block.size(); ++j) {
      const bool excluded = bias[j] == (keeps ? 0 : kExcluded);
      row.scores[j] = excluded ? kExcluded : row.scores[j] + (keeps ? 0 : bias[j]);
    }
  }

  const DenseAttention& op_;
  const int64_t member_;
  const AttentionBand band_;
  Worker& worker_;
  const std::span<Row> rows_;
};

}  // namespace

bool HasFewQueries(const DenseAttention& op) {
  const int64_t lanes = op.q.dtype == DType::kFloat64 ? AttentionLanes<double>().vector_size
                                                      : AttentionLanes<float>().vector_size;
  return op.queries <= std::max<int64_t>(lanes / 4, 1) && op.sequences == 0 && op.depth > 0 &&
         std::max(op.depth, op.value_depth) <= kDepthSlice;
}

Job MakeFewQueriesJob(const DenseAttention& op) {
  return {.units = op.batch * op.heads,
          .nanoseconds = MostPairs(op) * (op.depth + op.value_depth) * kNanosecondsPerElement,
          .run =
              [&op](int64_t unit, int64_t end, Worker& worker) {
                for (int64_t heads = 0; unit < end && worker.Continue(1); unit += heads) {
                  const int64_t member = unit / op.heads;
                  const int64_t head = unit % op.heads;
                  heads = std::min({end - unit, op.heads - head, kMostRows / op.queries});
                  op.q.dtype == DType::kFloat64
                      ? FewQueries<double>(op, member, head, heads, worker).Run()
                      : FewQueries<float>(op, member, head, heads, worker).Run();
                }
              },
          .tapered = true};
}

}  // namespace matlane::kernels::cpu
