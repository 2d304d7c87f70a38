#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "kernels/cpu/edge_attention.h"
#include "kernels/cpu/jobs.h"
#include "kernels/cpu/long_sums.h"
#include "kernels/cpu/panel_steps.h"
#include "kernels/cpu/pattern_walk.h"
#include "kernels/cpu/simd/convert.h"
#include "kernels/cpu/simd/softmax.h"
#include "kernels/cpu/simd/weighted_rows.h"

namespace matlane::kernels::cpu {
namespace {

// The long sums of an online softmax: of its weights, and of the weighted values. What has been
// carried over is weighted against the highest scores of that time.
template <typename T>
class CarriedAttention {
 public:
  CarriedAttention(OnlineSoftmax<T>& softmax, Rows<T> y, int64_t rows, int64_t cols, double* totals)
      : softmax_(softmax),
        rows_(rows),
        values_(y, rows, cols, totals),
        weights_({softmax.totals, 1}, rows, 1, weight_totals_) {}

  void Carry() {
    Rescale();
    values_.Carry();
    weights_.Carry();
    std::copy_n(softmax_.highest, rows_, highest_);
    carried_ = true;
  }

  void Finish() {
    Rescale();
    values_.Finish();
    weights_.Finish();
  }

 private:
  void Rescale() {
    for (int64_t i = 0; carried_ && i < rows_; ++i) {
      const double factor = std::exp(double{highest_[i]} - softmax_.highest[i]);
      values_.ScaleCarried(i, factor);
      weights_.ScaleCarried(i, factor);
    }
  }

  const OnlineSoftmax<T>& softmax_;
  const int64_t rows_;
  double weight_totals_[Panel::kMaxRows];
  LongSums<T> values_;
  LongSums<T> weights_;
  T highest_[Panel::kMaxRows];
  bool carried_ = false;
};

// The partial result of a slice of a row: these, and then its weighted values. Weights are relative
// to the highest score.
enum Partial { kKeys, kHighest, kTotal, kValues };

// A member is one head of one batch element. Scores exist only a batch or a panel at a time.
template <typename S>
class AttentionKernel final : public PatternVisitor {
 public:
  AttentionKernel(const Attention& op, Worker& worker)
      : op_(op),
        queries_(op.pattern->rows * op.pattern->block_rows),
        keys_(op.pattern->cols * op.pattern->block_cols),
        stream_(ShouldStream<S>(op.batch * queries_ * op.heads * op.value_depth)),
        worker_(worker),
        scratch_(worker.Scratch<Scratch>()) {}

  void RunBatch(Place place, RowBatch batch) override {
    const Head head = HeadOf(place);
    batch = Score(place, head, batch);
    SoftmaxParts<T>().sparse_runs(batch.offsets, batch.rows, scratch_.scores, scratch_.spare,
                                  scratch_.weights);
    WriteRowsAt(place, batch.rows, op_.value_depth, head.y, scratch_.sums, [&](Rows<T> y) {
      WeightedRows<S>().batch(batch, scratch_.weights, head.v, op_.value_depth,
                              stream_ && !place.listed(), y);
    });
  }

  void RunBlocks(Place place, const BlockCursor& blocks) override { RunPanels(place, blocks); }
  bool RunGroup(Place place, const GroupCursor& group) override { return RunPanels(place, group); }

  void RunPiece(Place place, RowBatch piece, double* partial) override {
    const Head head = HeadOf(place);
    piece = Score(place, head, piece);
    const int64_t keys = piece.entries();
    if (keys == 0) return;
    // Not -inf, so that a piece of -inf scores weighs 0 and not NaN.
    const auto before =
        static_cast<T>(partial[kKeys] > 0 ? partial[kHighest] : std::numeric_limits<T>::lowest());
    const T highest = SoftmaxParts<T>().max(scratch_.scores, keys, before);
    const T total = SoftmaxParts<T>().exp(scratch_.scores, keys, highest, 1, scratch_.weights);
    WeightedRows<S>().batch(piece, scratch_.weights, head.v, op_.value_depth, /*stream=*/false,
                            {scratch_.sums, op_.value_depth});
    const double factor = std::exp(double{before} - highest);
    partial[kKeys] += static_cast<double>(keys);
    partial[kHighest] = highest;
    partial[kTotal] = partial[kTotal] * factor + total;
    for (int64_t l = 0; l < op_.value_depth; ++l) {
      partial[kValues + l] = partial[kValues + l] * factor + scratch_.sums[l];
    }
  }

  void Merge(Place place, Rows<const double> partials, int64_t slices) override {
    std::vector<const double*> keyed;
    double highest = std::numeric_limits<double>::lowest();
    for (int64_t i = 0; i < slices; ++i) {
      if (partials[i][kKeys] == 0) continue;
      keyed.push_back(partials[i]);
      highest = std::max(highest, partials[i][kHighest]);
    }
    std::vector<double> sums(kValues + op_.value_depth);
    for (const double* partial : keyed) {
      const double factor = std::exp(partial[kHighest] - highest);
      for (size_t l = kTotal; l < sums.size(); ++l) sums[l] += factor * partial[l];
    }
    WriteRowsAt(place, 1, op_.value_depth, HeadOf(place).y, scratch_.sums, [&](Rows<T> y) {
      for (int64_t l = 0; l < op_.value_depth; ++l) {
        y[0][l] = keyed.empty() ? 0 : static_cast<T>(sums[kValues + l] / sums[kTotal]);
      }
    });
  }

 private:
  using T = Arithmetic<S>;
  static constexpr int64_t kCapacity = RowBatch::kCapacity + 1 + kPadding;

  struct Scratch {
    alignas(64) T scores[kCapacity];
    T spare[kCapacity];
    T weights[kCapacity];
    S listed_rows[kListedElements];
    alignas(64) T sums[std::max(kBatchElements, Panel::kMaxRows* kPanelWidth)];
    double totals[Panel::kMaxRows * kPanelWidth];
    PanelDotScratch<T> panel;
    int64_t kept_offsets[RowBatch::kCapacity + 1];
    int32_t kept_columns[RowBatch::kCapacity + RowBatch::kColumnPadding];
  };

  struct Head {
    Rows<const S> q;
    Rows<const S> k;
    Rows<const S> v;
    const uint8_t* keep;
    Sink y;
  };

  Head HeadOf(Place place) const {
    const int64_t b = place.member / op_.heads;
    const int64_t head = place.member % op_.heads;
    const int64_t query = b * queries_;
    const auto tokens = [&](const void* data, int64_t depth, int64_t first) {
      return Rows<const S>{static_cast<const S*>(data), op_.heads * depth}.From(first,
                                                                                head * depth);
    };
    return {
        tokens(op_.q, op_.depth, query), tokens(op_.k, op_.depth, b * keys_),
        tokens(op_.v, op_.value_depth, b * keys_),
        op_.key_keep == nullptr ? nullptr : op_.key_keep + b * keys_,
        Sink{op_.y, op_.dtype, op_.heads * op_.value_depth}.From(query, head * op_.value_depth)};
  }

  // Sets the scores, and gives the batch without the keys that are left out.
  RowBatch Score(Place place, const Head& head, RowBatch batch) {
    if (head.keep != nullptr) batch = KeptKeysOf(batch, head.keep);
    T* const scores = scratch_.scores;
    DotsOfBatch(batch, RowsAt(place, batch.rows, head.q, op_.depth, scratch_.listed_rows), head.k,
                op_.depth, scratch_.spare, scores);
    Elementwise<T>().scale_add(op_.scale, scores, 0, nullptr, batch.entries(), scores);
    return batch;
  }

  RowBatch KeptKeysOf(RowBatch batch, const uint8_t* keep) {
    int64_t kept = 0;
    for (int64_t row = 0; row < batch.rows; ++row) {
      scratch_.kept_offsets[row] = kept;
      for (int64_t e = batch.Begin(row); e < batch.Begin(row + 1); ++e) {
        scratch_.kept_columns[kept] = batch.columns[e];
        kept += keep[batch.columns[e]] != 0 ? 1 : 0;
      }
    }
    scratch_.kept_offsets[batch.rows] = kept;
    std::fill_n(scratch_.kept_columns + kept, RowBatch::kColumnPadding, 0);
    return {batch.rows, scratch_.kept_offsets, scratch_.kept_columns, batch.lookahead,
            batch.dense_rows};
  }

  // Values deeper than a panel is wide have their scores computed again for each slice.
  template <typename Cursor>
  bool RunPanels(Place place, const Cursor& cursor) {
    const Head head = HeadOf(place);
    const int64_t rows = cursor.rows();
    bool right = true;
    ForEachSlice(op_.value_depth, kPanelWidth, rows, worker_, [&](int64_t col, int64_t cols) {
      WriteRowsAt(place, rows, cols, head.y.From(0, col), scratch_.sums, [&](Rows<T> y) {
        AttendOnline(place, head, cursor, head.v.From(0, col), cols, y);
        right &= GapsDidNoHarm(cursor, y, cols);
      });
    });
    return right;
  }

  // Weights each panel against the highest score so far, and rescales a row when that rises.
  template <typename Cursor>
  void AttendOnline(Place place, const Head& head, Cursor cursor, Rows<const S> v, int64_t cols,
                    Rows<T> y) {
    const int64_t rows = cursor.rows();
    OnlineSoftmax<T> softmax;
    bool has_key[Panel::kMaxRows] = {};
    SetToZero(y, rows, cols);
    PanelDots<S> dots(place, head.q, head.k, op_.depth, scratch_.panel, worker_);
    NextGroup next(place, {head.y.data, head.y.dtype, head.y.stride}, head.v, op_.value_depth);
    CarriedAttention<T> carried(softmax, y, rows, cols, scratch_.totals);

    for (int64_t panels = 0; cursor.Next(head.keep); ++panels) {
      if (panels > 0 && panels % (kLongestChain / Panel::kMaxColumns) == 0) carried.Carry();
      const Panel panel = cursor.panel();
      if (!dots.Compute(panel, scratch_.scores) || !worker_.Continue(rows * panel.cols * cols)) {
        return;
      }
      for (int64_t i = 0; i < rows; ++i) has_key[i] |= panel.MaskOf(i) != 0;
      SoftmaxParts<T>().panel(panel, op_.scale, scratch_.scores, softmax, cols, y);
      Panels<T>().add_weighted(next.RequestedBy(panel), scratch_.scores,
                               scratch_.panel.columns.Of(panel, v, cols), cols, y);
    }
    carried.Finish();
    for (int64_t i = 0; i < rows; ++i) {
      if (has_key[i])
        Elementwise<T>().scale_add(1 / softmax.totals[i], y[i], 0, nullptr, cols, y[i]);
    }
  }

  const Attention& op_;
  const int64_t queries_;
  const int64_t keys_;
  const bool stream_;
  Worker& worker_;
  Scratch& scratch_;
};

}  // namespace

Job MakeJob(const Attention& op, bool reproducible) {
  if (op.graph) return MakeGraphJob(op);
  const Walk walk = {op.batch * op.heads,
                     {"attention", op.dtype, op.depth + op.value_depth},
                     !reproducible,
                     kValues + op.value_depth};
  return VisitFloat(op.dtype,
                    [&]<typename S>(S) { return WalkPattern<AttentionKernel<S>>(op, walk); });
}

}  // namespace matlane::kernels::cpu
