// Attention along a graph, and both backward passes of any sparse attention. Each scores a tile of
// edges, turns the scores into weights, and adds up weighted rows.

#include "kernels/cpu/edge_attention.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "kernels/cpu/edge_walk.h"
#include "kernels/cpu/jobs.h"
#include "kernels/cpu/simd/convert.h"
#include "kernels/random.h"

namespace matlane::kernels::cpu {
namespace {

constexpr int kStatistics = AttentionGrad::kStatistics;
// Heads go together up to this width, at which gathering a row is as cheap as it gets.
constexpr int64_t kGroupWidth = 128;
// A deeper head goes by slices, and has its scores computed again for each slice of a result.
constexpr int64_t kSlice = 2048;
// The most that a tile's edges times its width may be.
constexpr int64_t kTileElements = 1 << 16;

constexpr auto kCounting = [] {
  std::array<int32_t, EdgeTile::kCapacity + EdgeTile::kIdPadding> numbers = {};
  for (size_t i = 0; i < numbers.size(); ++i) numbers[i] = static_cast<int32_t>(i);
  return numbers;
}();

int64_t HeadsPerGroup(const Attention& op) {
  if (op.pattern->members != 1 && op.pattern->members != op.batch) return 1;
  return std::clamp<int64_t>(kGroupWidth / std::max(op.depth, op.value_depth), 1,
                             std::min(op.heads, EdgeTile::kMaxHeads));
}

template <typename T>
class EdgeAttention {
 public:
  // `grad` is null for the forward pass.
  EdgeAttention(const Attention& op, const AttentionGrad* grad, HeadGroup heads, Worker& worker)
      : op_(op),
        grad_(grad),
        by_keys_(grad != nullptr && grad->pass == BackwardPass::kKeys),
        heads_(heads),
        rows_(op.pattern->rows * op.pattern->block_rows),
        cols_(op.pattern->cols * op.pattern->block_cols),
        capacity_(std::min(
            EdgeTile::kCapacity,
            kTileElements / std::min(kSlice, heads.count * std::max(op.depth, op.value_depth)))),
        worker_(worker),
        scratch_(worker.Scratch<Scratch>()),
        walk_(op, by_keys_, heads, capacity_, scratch_.ids),
        q_(OperandOf(op.q, {}, op.depth, !by_keys_, scratch_.staged[0])),
        k_(OperandOf(op.k, op.edge_k, op.depth, by_keys_, scratch_.staged[1])),
        g_(OperandOf(grad != nullptr ? grad->g : InputRef(), {}, op.value_depth, !by_keys_,
                     scratch_.staged[2])),
        v_(OperandOf(op.v, op.edge_v, op.value_depth, by_keys_, scratch_.staged[3])),
        softmax_{scratch_.scores, scratch_.weights, nullptr, scratch_.dscores} {
    if (grad != nullptr && (!by_keys_ || grad->dk != nullptr))
      softmax_.dweights = scratch_.dweights;
    if (op.additive) std::fill_n(scratch_.ones, std::min(kSlice, heads.count * op.depth), 1);
  }

  // Rows count elements. They are whole parts of dweight, if that is wanted.
  void Run(RowRange rows) {
    const bool has_parts = grad_ != nullptr && grad_->dweight_parts != nullptr;
    const int64_t step = has_parts ? grad_->queries_per_part : rows.size();
    for (col_ = 0; col_ < std::max(op_.depth, op_.value_depth); col_ += kSlice) {
      for (int64_t first = rows.first; first < rows.end; first += step) {
        if (has_parts) std::fill_n(scratch_.dweight, WidthOf(op_.depth), 0);
        if (!RunRows({first, std::min(rows.end, first + step)})) return;
        if (!has_parts) continue;
        StoreTotals(scratch_.dweight, op_.depth,
                    RowsOf<void>(grad_->dweight_parts, kDTypeOf<T>, op_.depth).From(first / step));
      }
    }
  }

 private:
  static constexpr int64_t kNumbers = EdgeTile::kMaxHeads * EdgeTile::kStride;
  static constexpr int64_t kNotRead = -1;

  struct Scratch {
    alignas(64) T scores[kNumbers];
    T weights[kNumbers];
    T dweights[kNumbers];
    T dscores[kNumbers];
    // Dropout's factors.
    T factors[kNumbers];
    T slice_scores[kNumbers];
    T staged[4][kTileElements];
    T sums[kTileElements];
    T ones[kSlice];
    T statistics[EdgeTile::kCapacity * EdgeTile::kMaxHeads * kStatistics];
    // Of a long row's two results.
    double totals[2][kSlice];
    double dweight[kSlice];
    EdgeWalk::Arrays ids;
  };

  // One of q, k, g and v, from the group's batch element and first head on.
  struct Operand {
    Source rows;
    // A row for each edge, or no data.
    Source addend;
    int64_t depth;
    // Whether the pattern's rows pick its rows, and not its columns.
    bool by_rows;
    bool far;
    T* buffer;
    // The slice that was last read for this tile.
    int64_t col = kNotRead;
    EdgeRows<T> read;
  };

  // An array [tokens, heads, depth], from the group's first head on.
  template <typename Void>
  UntypedRows<Void> RowsOf(Void* data, DType dtype, int64_t depth) const {
    const UntypedRows<Void> rows = {data, dtype, op_.heads * depth};
    return data == nullptr ? rows : rows.From(0, heads_.first * depth);
  }

  Operand OperandOf(const InputRef& x, const InputRef& addend, int64_t depth, bool by_rows,
                    T* buffer) const {
    static const int64_t kCachedBytes = sysconf(_SC_LEVEL2_CACHE_SIZE) / 2;
    Source rows = RowsOf<const void>(x, op_.dtype, depth);
    if (x != nullptr) rows = rows.From(heads_.batch * (by_rows ? rows_ : cols_));
    const bool far = !by_rows && op_.pattern->block_size() == 1 &&
                     cols_ * heads_.count * depth * SizeOf(op_.dtype) > kCachedBytes;
    return {rows, RowsOf<const void>(addend, op_.dtype, depth), depth, by_rows, far, buffer};
  }

  // Of the current slice of a result. A group of several heads has only one slice.
  int64_t WidthOf(int64_t depth) const {
    return heads_.count * std::clamp<int64_t>(depth - col_, 0, kSlice);
  }

  // These return false once the job is cancelled.
  bool RunRows(RowRange rows) {
    while (rows.size() > 0) {
      row_ = rows.first;
      long_row_ = walk_.IsLong(row_);
      if (!(long_row_ ? RunLongRow() : RunTile(walk_.TakeRows(rows)))) return false;
      rows.first += tile_.rows;
    }
    return true;
  }

  // Its statistics take a pass of their own.
  bool RunLongRow() {
    if (!by_keys_ && !FindStatisticsOfLongRow()) return false;
    std::fill_n(scratch_.totals[0], WidthOf(op_.depth), 0);
    std::fill_n(scratch_.totals[1], WidthOf(op_.value_depth), 0);
    for (int64_t start = 0; start < walk_.LengthOf(row_); start += capacity_) {
      if (!RunTile(walk_.TakePart(row_, start))) return false;
    }
    StoreTotals(scratch_.totals[0], op_.depth, KeyResult());
    StoreTotals(scratch_.totals[1], op_.value_depth, ValueResult());
    return true;
  }

  bool FindStatisticsOfLongRow() {
    struct Totals {
      double largest = std::numeric_limits<T>::lowest();
      double sum = 0;
      double dot = 0;
    };
    Totals totals[EdgeTile::kMaxHeads];
    bool any_key = false;
    for (int64_t start = 0; start < walk_.LengthOf(row_); start += capacity_) {
      if (!Score(walk_.TakePart(row_, start))) return false;
      any_key |= tile_.edges() > 0;
      parts_.softmax(tile_, softmax_, {scratch_.statistics, 0});
      for (int64_t head = 0; head < heads_.count; ++head) {
        const T* part = scratch_.statistics + head * kStatistics;
        Totals& total = totals[head];
        const double largest = std::max<double>(total.largest, part[0]);
        const double shrink = std::exp(total.largest - largest);
        const double sum = part[1] * std::exp(part[0] - largest);
        total = {largest, total.sum * shrink + sum, total.dot * shrink + sum * part[2]};
      }
    }
    T* found = RowStatistics().data;
    for (int64_t head = 0; head < heads_.count; ++head, found += kStatistics) {
      found[0] = static_cast<T>(totals[head].largest);
      found[1] = static_cast<T>(totals[head].sum);
      found[2] = any_key ? static_cast<T>(totals[head].dot / totals[head].sum) : 0;
    }
    return true;
  }

  bool RunTile(EdgeTile tile) {
    if (!Score(tile)) return false;
    if (by_keys_) {
      const Source known = RowsOf<const void>(grad_->statistics, kDTypeOf<T>, kStatistics);
      parts_.known_softmax(tile_, softmax_,
                           {Typed(known.From(heads_.batch * cols_)), scratch_.ids.columns, g_.far});
    } else if (long_row_) {
      parts_.known_softmax(tile_, softmax_, {RowStatistics(), scratch_.ids.rows});
    } else {
      parts_.softmax(tile_, softmax_, RowStatistics());
    }
    Drop(softmax_.weights);

    if (const Sink y = KeyResult(); y.data != nullptr) {
      AddUp(ScoreDerivative(by_keys_), softmax_.dscores, y, scratch_.totals[0]);
    }
    if (const Sink y = ValueResult(); y.data != nullptr) {
      AddUp(RowsAsTerms(by_keys_ ? g_ : v_), softmax_.weights, y, scratch_.totals[1]);
    }
    if (grad_ != nullptr && !by_keys_) StoreOtherGradients();
    return true;
  }

  // Makes it the current tile, and finds its scores and, if they are needed, dweights.
  bool Score(EdgeTile tile) {
    tile_ = tile;
    for (Operand* x : {&q_, &k_, &g_, &v_}) x->col = kNotRead;
    const EdgeTerm term = op_.additive ? EdgeTerm::kLeakyRelu : EdgeTerm::kLinear;
    if (!SumOverDepth(term, q_, k_, op_.scale, softmax_.scores)) return false;
    if (op_.bias != nullptr) {
      const T* bias = static_cast<const T*>(op_.bias);
      ForEachNumber([&](int64_t i, int64_t edge, int64_t position) {
        softmax_.scores[i] += bias[op_.shared_bias ? edge : position];
      });
    }
    if (op_.dropout > 0) {
      const DropoutMask mask(op_.seed[0], op_.dropout);
      const T factors[] = {0, op_.dropout < 1 ? static_cast<T>(1 / (1 - op_.dropout)) : 0};
      ForEachNumber([&](int64_t i, int64_t /*edge*/, int64_t position) {
        scratch_.factors[i] = factors[mask.Keeps(position) ? 1 : 0];
      });
    }
    if (softmax_.dweights != nullptr) {
      if (!SumOverDepth(EdgeTerm::kLinear, g_, v_, 1, softmax_.dweights)) return false;
      Drop(softmax_.dweights);
    }
    // A part whose keys are all left out has still been searched.
    const int64_t edges = long_row_ ? capacity_ : tile.edges() + tile.rows;
    return worker_.Continue(edges * (heads_.count + WidthOf(op_.value_depth)));
  }

  bool SumOverDepth(EdgeTerm term, Operand& query, Operand& key, double scale, T* sums) {
    Operand& own = by_keys_ ? key : query;
    Operand& other = by_keys_ ? query : key;
    for (int64_t col = 0; col == 0 || col < own.depth; col += kSlice) {
      EdgeTerms<T> terms = TermsOf(term, own, other, col);
      terms.scale = static_cast<T>(scale);
      parts_.scores(tile_, terms, col == 0 ? sums : scratch_.slice_scores);
      for (int64_t e = 0; col > 0 && e < tile_.edges(); ++e) sums[e] += scratch_.slice_scores[e];
      if (!worker_.Continue(tile_.edges() * heads_.count * terms.depth)) return false;
    }
    return true;
  }

  // Calls visit(index in the tile's arrays, edge, position in [edges, heads]).
  template <typename Visit>
  void ForEachNumber(Visit visit) const {
    for (int64_t head = 0; head < heads_.count; ++head) {
      for (int64_t e = 0, edges = tile_.edges(); e < edges; ++e) {
        const int64_t edge = scratch_.ids.edge_ids[e];
        visit(head * EdgeTile::kStride + e, edge, edge * op_.heads + heads_.first + head);
      }
    }
  }

  void Drop(T* numbers) const {
    if (op_.dropout == 0) return;
    ForEachNumber([&](int64_t i, int64_t, int64_t) { numbers[i] *= scratch_.factors[i]; });
  }

  static Rows<const T> Typed(Source rows) {
    return {static_cast<const T*>(rows.data), rows.stride};
  }

  // A slice of x's row for each edge: in place, or else widened and added up in its buffer.
  EdgeRows<T> Read(Operand& x, int64_t col) {
    if (x.col == col) return {x.read.rows, x.read.ids};
    x.col = col;
    const int64_t width = heads_.count * std::min(kSlice, x.depth - col);
    const int32_t* ids = x.by_rows ? scratch_.ids.rows : scratch_.ids.columns;
    const Source rows = x.rows.From(x.by_rows ? row_ : 0, col);
    if (width == 0 || (rows.dtype == kDTypeOf<T> && x.addend.data == nullptr)) {
      return x.read = {Typed(rows), ids, x.far && !walk_.ComesInRuns()};
    }
    if (x.by_rows && x.addend.data == nullptr) {
      return x.read = {ReadAs(rows, tile_.rows, width, x.buffer), ids};
    }
    const Source addend = x.addend.data == nullptr ? x.addend : x.addend.From(0, col);
    parts_.stage({rows, ids}, {addend, scratch_.ids.edge_ids}, tile_.edges(), width, x.buffer);
    return x.read = {{x.buffer, width}, kCounting.data()};
  }

  EdgeTerms<T> TermsOf(EdgeTerm term, Operand& a, Operand& b, int64_t col) {
    const T* weight = static_cast<const T*>(op_.weight);
    return {.term = term,
            .a = Read(a, col),
            .b = Read(b, col),
            .depth = std::min(kSlice, a.depth - col),
            .scale = static_cast<T>(op_.scale),
            .negative_slope = static_cast<T>(op_.negative_slope),
            .weight = weight != nullptr ? weight + heads_.first * op_.depth + col : scratch_.ones};
  }

  EdgeTerms<T> RowsAsTerms(Operand& x) {
    return {.b = Read(x, col_), .depth = std::min(kSlice, x.depth - col_)};
  }

  EdgeTerms<T> ScoreDerivative(bool by_key) {
    return TermsOf(op_.additive ? EdgeTerm::kLeakySlope : EdgeTerm::kLinear, by_key ? k_ : q_,
                   by_key ? q_ : k_, col_);
  }

  // From the tile's first row on. A result has no data if it is not wanted, or has no such slice.
  Sink ResultOf(const OutputRef& y, DType dtype, int64_t depth) const {
    if (y == nullptr) return {};
    return RowsOf<void>(y, dtype, depth).From(heads_.batch * rows_ + row_);
  }
  // dq or dk.
  Sink KeyResult() const {
    if (grad_ == nullptr || col_ >= op_.depth) return {};
    return ResultOf(by_keys_ ? grad_->dk : grad_->dq, op_.dtype, op_.depth);
  }
  // y or dv.
  Sink ValueResult() const {
    if (col_ >= op_.value_depth) return {};
    return ResultOf(grad_ == nullptr ? op_.y : grad_->dv, op_.dtype, op_.value_depth);
  }
  Rows<T> RowStatistics() const {
    if (grad_ == nullptr) return {scratch_.statistics, heads_.count * kStatistics};
    const Sink rows = ResultOf(grad_->statistics_out, kDTypeOf<T>, kStatistics);
    return {static_cast<T*>(rows.data), rows.stride};
  }

  // Writes whole rows to y, and adds a part of a long row to its totals.
  void AddUp(const EdgeTerms<T>& terms, const T* weights, Sink y, double* totals) {
    if (long_row_) return AddAllEdges(terms, weights, totals);
    WriteAs(y.From(0, col_), tile_.rows, heads_.count * terms.depth, scratch_.sums,
            [&](Rows<T> sums) { parts_.sums(tile_, terms, weights, sums); });
  }

  void AddAllEdges(const EdgeTerms<T>& terms, const T* weights, double* totals) {
    const int32_t offsets[] = {0, static_cast<int32_t>(tile_.edges())};
    parts_.sums({1, offsets, heads_.count}, terms, weights, {scratch_.sums, 0});
    for (int64_t j = 0; j < heads_.count * terms.depth; ++j) totals[j] += scratch_.sums[j];
  }

  void StoreTotals(const double* totals, int64_t depth, Sink y) {
    const int64_t width = WidthOf(depth);
    if (y.data == nullptr || width == 0) return;
    std::copy_n(totals, width, scratch_.sums);
    Converters<T>().narrow({scratch_.sums, width}, 1, width, y.From(0, col_));
  }

  // Those of weight, bias, edge_k and edge_v.
  void StoreOtherGradients() {
    if (grad_->dweight_parts != nullptr && col_ < op_.depth) {
      EdgeTerms<T> terms = TermsOf(EdgeTerm::kLeakyRelu, q_, k_, col_);
      terms.weight = scratch_.ones;
      AddAllEdges(terms, softmax_.dscores, scratch_.dweight);
    }
    if (T* dbias = static_cast<T*>(grad_->dbias); dbias != nullptr) {
      ForEachNumber(
          [&](int64_t i, int64_t, int64_t position) { dbias[position] = softmax_.dscores[i]; });
    }
    if (grad_->dedge_k != nullptr && col_ < op_.depth) {
      StoreEachEdge(ScoreDerivative(true), softmax_.dscores, grad_->dedge_k, op_.depth);
    }
    if (grad_->dedge_v != nullptr && col_ < op_.value_depth) {
      StoreEachEdge(RowsAsTerms(g_), softmax_.weights, grad_->dedge_v, op_.value_depth);
    }
  }

  void StoreEachEdge(const EdgeTerms<T>& terms, const T* weights, void* y, int64_t depth) {
    const Rows<T> sums = {scratch_.sums, WidthOf(depth)};
    parts_.sums({tile_.edges(), kCounting.data(), heads_.count}, terms, weights, sums);
    const Sink rows = RowsOf<void>(y, op_.dtype, depth);
    const auto narrow = Converters<T>().narrow;
    for (int64_t e = 0; e < tile_.edges(); ++e) {
      narrow(sums.From(e), 1, sums.stride, rows.From(scratch_.ids.edge_ids[e], col_));
    }
  }

  const Attention& op_;
  const AttentionGrad* const grad_;
  const bool by_keys_;
  const HeadGroup heads_;
  // Of the pattern, in elements.
  const int64_t rows_;
  const int64_t cols_;
  const int64_t capacity_;
  const EdgeKernels<T>& parts_ = EdgeParts<T>();
  Worker& worker_;
  Scratch& scratch_;
  EdgeWalk walk_;
  Operand q_;
  Operand k_;
  Operand g_;
  Operand v_;
  EdgeSoftmax<T> softmax_;
  // The current slice of the results, and the current tile with its first row.
  int64_t col_ = 0;
  EdgeTile tile_;
  int64_t row_ = 0;
  bool long_row_ = false;
};

Job MakeEdgeJob(const Attention& op, const AttentionGrad* grad) {
  constexpr double kNanosecondsPerHead = 1;
  constexpr double kNanosecondsPerTerm = 0.06;
  const Pattern& pattern = *op.pattern;
  const Segments lines = {.count = pattern.members * pattern.rows,
                          .offsets = Ref<const int64_t>::BoundTo(pattern.offsets().data())};
  const int64_t group = HeadsPerGroup(op);
  const int64_t groups = CeilDiv(op.heads, group);
  const int64_t sharers = op.batch * groups / pattern.members;
  const int64_t part =
      grad != nullptr && grad->dweight_parts != nullptr ? grad->queries_per_part : 1;
  const double per_unit =
      (kNanosecondsPerHead + kNanosecondsPerTerm * (op.depth + op.value_depth)) * group *
      pattern.block_size() * (grad != nullptr ? 2 : 1);
  Job job = {.units = sharers * UnitsOf(lines)};
  job.nanoseconds = per_unit * job.units;
  job.run = [=, &op, &pattern](int64_t begin, int64_t end, Worker& worker) {
    ForEachRowRange(lines, begin, end, [&](int64_t sharer, RowRange range) {
      // A part belongs to the range that has its first row.
      range = {CeilDiv(range.first, part) * part,
               std::min(lines.count, CeilDiv(range.end, part) * part)};
      while (range.size() > 0) {
        const int64_t member = range.first / pattern.rows;
        const int64_t top = member * pattern.rows;
        const int64_t stop = std::min(range.end, top + pattern.rows);
        const int64_t index = member * sharers + sharer;
        const int64_t first_head = index % groups * group;
        const HeadGroup heads = {index / groups, first_head,
                                 std::min(group, op.heads - first_head)};
        const RowRange rows = {(range.first - top) * pattern.block_rows,
                               (stop - top) * pattern.block_rows};
        if (op.dtype == DType::kFloat64) {
          EdgeAttention<double>(op, grad, heads, worker).Run(rows);
        } else {
          EdgeAttention<float>(op, grad, heads, worker).Run(rows);
        }
        range.first = stop;
      }
    });
  };
  return job;
}

}  // namespace

Job MakeGraphJob(const Attention& op) { return MakeEdgeJob(op, nullptr); }

Job MakeJob(const AttentionGrad& op) { return MakeEdgeJob(op.forward, &op); }

}  // namespace matlane::kernels::cpu
