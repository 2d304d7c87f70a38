// Reduce to one element of each group. A Rule says what is reduced, and how:
//   State                                 what is known of some of a group's elements
//   Merged(a, b)                          the state of both together
//   ShortRows(first, rows, length, out)   of rows that lie end to end, none longer than kSlice
//   LongRow(first, length)                of one row
//   Columns(patch, out)                   of each column; `out` is padded
//   Write(states, count, first)           to the results from number `first` on
// `first` counts x's elements. What a rule gives is of no use once the job is cancelled.

#include "kernels/cpu/simd/reduce.h"

#include <algorithm>
#include <limits>
#include <memory>

#include "kernels/cpu/jobs.h"
#include "kernels/cpu/long_sums.h"
#include "kernels/cpu/reduce_parts.h"
#include "kernels/cpu/simd/convert.h"
#include "kernels/cpu/top_k.h"

namespace matlane::kernels::cpu {
namespace {

// Elements of a row that are read at once: they stay in the L1 cache.
constexpr int64_t kSlice = kLongestSummedRow;
// Columns that are taken at once. Wider strips read faster, and narrower ones make more units.
constexpr int64_t kWidestStrip = 4096;
constexpr int64_t kNarrowestStrip = 512;
// Short rows are read several as one, up to this many elements, so that they fill the vectors.
constexpr int64_t kFoldedColumns = 256;
// Folding pays only if each state that it adds takes in this many elements.
constexpr int64_t kLeastFoldedRows = 32;
// Matrices too short to fold, and no wider than this, go to the kernels several at once.
constexpr int64_t kWidestSmallMatrix = kNarrowestStrip;
// Merging a part takes as long as reducing a few of its rows.
constexpr int64_t kShortestPart = 128;

constexpr double kNanosecondsPerByte = 0.03;
constexpr double kNanosecondsPerRow = 3;
constexpr double kNanosecondsPerStrip = 10;

// Calls visit(part) for `step` rows at a time.
template <typename Visit>
void ForEachPart(const Patch& patch, int64_t step, Worker& worker, Visit visit) {
  ForEachSlice(patch.rows, step, patch.cols, worker, [&](int64_t row, int64_t rows) {
    visit(Patch{patch.first + row * patch.stride, rows, patch.cols, patch.stride, patch.members,
                row > 0});
  });
}

template <typename T>
using PerColumn = T[kWidestStrip + kColumnPadding];

template <typename T>
class SumRule {
 public:
  using State = T;
  struct Scratch {
    double totals[kWidestStrip];
  };

  SumRule(const Reduce& op, Scratch& scratch, Worker& worker)
      : op_(op), scratch_(scratch), worker_(worker) {}

  static T Merged(T a, T b) { return static_cast<T>(static_cast<Total>(a) + b); }

  void ShortRows(int64_t first, int64_t rows, int64_t length, T* out) const {
    kernels_.sum_rows(Source{op_.x, op_.dtype}.From(0, first).data, rows, length, out);
  }

  T LongRow(int64_t first, int64_t length) const {
    Total total = 0;
    ForEachSlice(length, kSlice, 1, worker_, [&](int64_t i, int64_t count) {
      T sum;
      ShortRows(first + i, 1, count, &sum);
      total += sum;
    });
    return static_cast<T>(total);
  }

  void Columns(const Patch& patch, T* out) const {
    if (patch.rows == 0) std::fill_n(out, patch.members * patch.cols, 0);
    LongSums<T> long_sums({out}, 1, patch.cols, scratch_.totals);
    ForEachPart(patch, kMostPatchRows, worker_, [&](const Patch& part) {
      if (std::is_floating_point_v<T>) long_sums.MakeRoomFor(kMostPatchRows / kRowsPerPass);
      kernels_.add_columns(op_.x, part, out);
    });
    long_sums.Finish();
  }

  void Write(T* sums, int64_t count, int64_t first) const {
    if constexpr (std::is_floating_point_v<T>) {
      const double scale = op_.scale;
      for (int64_t i = 0; scale != 1 && i < count; ++i) sums[i] = static_cast<T>(sums[i] * scale);
      Converters<T>().narrow({sums}, 1, count, Sink{op_.y, op_.dtype}.From(0, first));
    } else {
      std::copy_n(sums, count, static_cast<T*>(op_.y) + first);
    }
  }

 private:
  using Total = std::conditional_t<std::is_integral_v<T>, uint64_t, double>;

  static const SumKernels<T>& KernelsFor(DType dtype) {
    const ReduceKernels& all = AllReduceKernels();
    if constexpr (std::is_same_v<T, double>) {
      return all.float64;
    } else if constexpr (std::is_same_v<T, float>) {
      if (dtype == DType::kFloat32) return all.float32;
      return dtype == DType::kFloat16 ? all.float16 : all.bfloat16;
    } else {
      if (SizeOf(dtype) == 1) return dtype == DType::kInt8 ? all.int8 : all.uint8;
      return dtype == DType::kInt32 ? all.int32 : all.int64;
    }
  }

  const Reduce& op_;
  Scratch& scratch_;
  Worker& worker_;
  const SumKernels<T>& kernels_ = KernelsFor(op_.dtype);
};

// The largest or the smallest, without its index.
template <typename Key>
class ExtremeRule {
 public:
  using State = Key;
  struct Scratch {};

  ExtremeRule(const Reduce& op, Scratch& /*scratch*/, Worker& worker) : op_(op), worker_(worker) {}

  static Key Merged(Key a, Key b) { return std::max(a, b); }

  void ShortRows(int64_t first, int64_t rows, int64_t length, Key* out) const {
    kernels_.row_maxima(x_ + first, rows, length, ranking_, out, nullptr);
  }

  Key LongRow(int64_t first, int64_t length) const {
    Key best = std::numeric_limits<Key>::min();
    ForEachSlice(length, 4 * kSlice, 1, worker_, [&](int64_t i, int64_t count) {
      Key own;
      ShortRows(first + i, 1, count, &own);
      best = std::max(best, own);
    });
    return best;
  }

  void Columns(const Patch& patch, Key* out) const {
    ForEachPart(patch, kMostPatchRows, worker_, [&](const Patch& part) {
      kernels_.column_maxima(x_, part, ranking_, out, nullptr);
    });
  }

  void Write(const Key* keys, int64_t count, int64_t first) const {
    kernels_.elements_of(keys, count, ranking_, static_cast<Key*>(op_.y) + first);
  }

 private:
  const Reduce& op_;
  Worker& worker_;
  const Key* const x_ = static_cast<const Key*>(op_.x);
  const Ranking ranking_ = RankingOf(op_);
  const RankKernels<Key>& kernels_ = RankParts<Key>();
};

// The same with its index. A candidate's position counts all of x's elements.
template <typename Key>
class IndexedExtremeRule {
 public:
  using State = Candidate;
  struct Scratch {
    PerColumn<Key> best;
    PerColumn<Key> rows;
    PerColumn<int32_t> places;
  };

  IndexedExtremeRule(const Reduce& op, Scratch& scratch, Worker& worker)
      : op_(op), scratch_(scratch), worker_(worker) {}

  static Candidate Merged(const Candidate& a, const Candidate& b) { return std::min(a, b); }

  void ShortRows(int64_t first, int64_t rows, int64_t length, Candidate* out) const {
    kernels_.row_maxima(x_ + first, rows, length, ranking_, scratch_.best, scratch_.places);
    for (int64_t i = 0; i < rows; ++i) {
      out[i] = {scratch_.best[i], first + i * length + scratch_.places[i]};
    }
  }

  // Only the best slice is searched for the place.
  Candidate LongRow(int64_t first, int64_t length) const {
    Candidate best = {std::numeric_limits<Key>::min(), 0};
    ForEachSlice(length, kSlice, 1, worker_, [&](int64_t i, int64_t count) {
      Key own;
      kernels_.row_maxima(x_ + first + i, 1, count, ranking_, &own, nullptr);
      best = Merged(best, {own, i});
    });
    ShortRows(first + best.position, 1, std::min(kSlice, length - best.position), &best);
    return best;
  }

  void Columns(const Patch& patch, Candidate* out) const {
    ForEachPart(patch, kMostPatchRows, worker_, [&](const Patch& part) {
      kernels_.column_maxima(x_, part, ranking_, scratch_.best, scratch_.rows);
      for (int64_t member = 0, at = 0; member < part.members; ++member) {
        for (int64_t j = 0; j < part.cols; ++j, ++at) {
          const int64_t row = scratch_.rows[at];
          if (row < 0) continue;
          out[at] = {scratch_.best[at], part.first + (member * part.rows + row) * part.stride + j};
        }
      }
    });
  }

  void Write(const Candidate* best, int64_t count, int64_t first) const {
    Key* const y = static_cast<Key*>(op_.y) + first;
    int64_t* const indices = static_cast<int64_t*>(op_.indices) + first;
    for (int64_t i = 0; i < count; ++i) {
      y[i] = x_[best[i].position];
      indices[i] = best[i].position / op_.inner % op_.length;
    }
  }

 private:
  const Reduce& op_;
  Scratch& scratch_;
  Worker& worker_;
  const Key* const x_ = static_cast<const Key*>(op_.x);
  const Ranking ranking_ = RankingOf(op_);
  const RankKernels<Key>& kernels_ = RankParts<Key>();
};

// A unit is one strip of columns, in one part of the length, of one outer index.
template <typename Rule>
class ReduceJob {
 public:
  explicit ReduceJob(const Reduce& op)
      : op_(op),
        parts_(Parts::CountFor(op, op.outer * CeilDiv(op.inner, kWidestStrip), kShortestPart)) {
    const int64_t wanted_strips = CeilDiv(WantedUnits(op), op.outer * parts_);
    strip_ = std::clamp(CeilDiv(op.inner, wanted_strips * kColumnPadding) * kColumnPadding,
                        kNarrowestStrip, kWidestStrip);
    strips_ = CeilDiv(op.inner, strip_);
    if (parts_ > 1) shared_ = std::make_shared<Parts>(parts_ * results(), units());
  }

  int64_t units() const { return op_.outer * parts_ * strips_; }

  void operator()(int64_t begin, int64_t end, Worker& worker) const {
    auto& scratch = worker.Scratch<Scratch>();
    const Rule rule(op_, scratch.own, worker);
    State* const states = scratch.states;
    const bool small = op_.inner == 1
                           ? op_.length <= kSlice
                           : op_.length < 2 * kLeastFoldedRows && op_.inner <= kWidestSmallMatrix;
    if (small) return ReduceSeveralAtOnce(rule, begin, end, states, worker);
    for (int64_t unit = begin; unit < end; ++unit) {
      const int64_t col = unit % strips_ * strip_;
      const int64_t part = unit / strips_ % parts_;
      const int64_t outer = unit / strips_ / parts_;
      const int64_t row = op_.length * part / parts_;
      const Patch patch = {(outer * op_.length + row) * op_.inner + col,
                           op_.length * (part + 1) / parts_ - row,
                           std::min(strip_, op_.inner - col), op_.inner};
      if (op_.inner == 1) {
        states[0] = rule.LongRow(patch.first, patch.rows);
      } else {
        ReduceColumns(rule, patch, states, scratch.rest);
      }
      if (!worker.Continue(patch.cols)) return;
      const int64_t result = outer * op_.inner + col;
      if (parts_ == 1) {
        rule.Write(states, patch.cols, result);
        continue;
      }
      std::copy_n(states, patch.cols, shared_->states() + part * results() + result);
      if (const auto all = shared_->Stored()) {
        for (int64_t p = 1; p < parts_; ++p) Merge(all.get(), &all[p * results()], results());
        rule.Write(all.get(), results(), 0);
      }
    }
  }

 private:
  using State = typename Rule::State;
  using Parts = ReduceParts<State>;
  struct Scratch {
    PerColumn<State> states;
    PerColumn<State> rest;
    typename Rule::Scratch own;
  };

  int64_t results() const { return op_.outer * op_.inner; }

  static void Merge(State* states, const State* others, int64_t count) {
    for (int64_t i = 0; i < count; ++i) states[i] = Rule::Merged(states[i], others[i]);
  }

  // For units that are each all of an outer index.
  void ReduceSeveralAtOnce(const Rule& rule, int64_t begin, int64_t end, State* states,
                           Worker& worker) const {
    const int64_t size = op_.length * op_.inner;
    const int64_t step = std::min(kWidestStrip / op_.inner, CeilDiv(16 * kSlice, size + 1));
    ForEachSlice(end - begin, step, size + 1, worker, [&](int64_t i, int64_t count) {
      const int64_t first = (begin + i) * size;
      if (op_.inner == 1) {
        rule.ShortRows(first, count, op_.length, states);
      } else {
        rule.Columns({first, op_.length, op_.inner, op_.inner, count}, states);
      }
      rule.Write(states, count * op_.inner, (begin + i) * op_.inner);
    });
  }

  static void ReduceColumns(const Rule& rule, const Patch& patch, State* states, State* rest) {
    const int64_t fold = std::min(kFoldedColumns / patch.stride, patch.rows / kLeastFoldedRows);
    if (fold < 2) return rule.Columns(patch, states);
    const int64_t cols = patch.cols;
    const int64_t rows = patch.rows / fold;
    rule.Columns({patch.first, rows, fold * cols, fold * cols}, states);
    for (int64_t i = 1; i < fold; ++i) Merge(states, states + i * cols, cols);
    if (patch.rows % fold == 0) return;
    rule.Columns({patch.first + rows * fold * cols, patch.rows % fold, cols, cols}, rest);
    Merge(states, rest, cols);
  }

  const Reduce& op_;
  int64_t parts_;
  int64_t strip_;
  int64_t strips_;
  // Null if there is one part.
  std::shared_ptr<Parts> shared_;
};

template <typename Rule>
Job JobOf(const Reduce& op) {
  ReduceJob<Rule> job(op);
  const double bytes = 1.0 * op.outer * (op.length + 1) * op.inner * SizeOf(op.dtype);
  const double per_unit = op.inner == 1 ? kNanosecondsPerRow : kNanosecondsPerStrip;
  return Streaming(
      {job.units(), kNanosecondsPerByte * bytes + per_unit * job.units(), std::move(job)});
}

}  // namespace

Job MakeJob(const Reduce& op) {
  if (op.kind == Reduce::Kind::kSum) {
    if (!IsFloat(op.dtype)) return JobOf<SumRule<int64_t>>(op);
    return op.dtype == DType::kFloat64 ? JobOf<SumRule<double>>(op) : JobOf<SumRule<float>>(op);
  }
  if (op.k > 1) return MakeTopKJob(op);
  return VisitKey(op.dtype, [&]<typename Key>(Key) {
    return op.indices.present() ? JobOf<IndexedExtremeRule<Key>>(op) : JobOf<ExtremeRule<Key>>(op);
  });
}

}  // namespace matlane::kernels::cpu
