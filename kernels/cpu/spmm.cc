#include "kernels/cpu/jobs.h"
#include "kernels/cpu/long_sums.h"
#include "kernels/cpu/panel_row.h"
#include "kernels/cpu/panel_steps.h"
#include "kernels/cpu/pattern_walk.h"
#include "kernels/cpu/product_chain.h"
#include "kernels/cpu/simd/aggregation.h"
#include "kernels/cpu/simd/weighted_rows.h"
#include "kernels/cpu/views.h"

namespace matlane::kernels::cpu {
namespace {

template <typename S>
class SpmmKernel final : public PatternVisitor {
 public:
  SpmmKernel(const Spmm& op, Worker& worker)
      : op_(op),
        extreme_(op.reduce == Reduction::kMax || op.reduce == Reduction::kMin),
        linear_(!extreme_ && op.ties.use == Ties::Use::kNone),
        finished_(op.reduce != Reduction::kMean && op.alpha == 1 && op.beta == 0 &&
                  op.chain.empty()),
        stream_(finished_ && ShouldStream<S>(op.count * op.pattern->rows * op.width)),
        worker_(worker),
        scratch_(worker.Scratch<Scratch>()) {}

  void RunBatch(Place place, RowBatch batch) override {
    const T* weights = WeightsOf(place, batch);
    const Rows<const S> b = MemberOf<S>(op_.b, place.member);
    WriteRowsAt(place, batch.rows, op_.width, ResultOf(place), scratch_.sums, [&](Rows<T> sums) {
      if (linear_) {
        WeightedRows<S>().batch(batch, weights, b, op_.width, stream_ && !place.listed(), sums);
      } else {
        Aggregate(place, 0, {batch, weights, b, op_.width}, /*resume=*/false, sums);
      }
      Finish(place, 0, batch.rows, op_.width, sums);
    });
  }

  void RunBlocks(Place place, const BlockCursor& blocks) override { RunPanels(place, blocks); }

  // Only in a plain sum does a gap act as a zero.
  bool RunGroup(Place place, const GroupCursor& group) override {
    return linear_ && RunPanels(place, group);
  }

  void RunPiece(Place place, RowBatch piece, double* partial) override {
    WeightedRows<S>().batch(piece, WeightsOf(place, piece), MemberOf<S>(op_.b, place.member),
                            op_.width, /*stream=*/false, {scratch_.sums, op_.width});
    for (int64_t l = 0; l < op_.width; ++l) partial[l] += scratch_.sums[l];
  }

  void Merge(Place place, Rows<const double> partials, int64_t slices) override {
    WriteRowsAt(place, 1, op_.width, ResultOf(place), scratch_.sums, [&](Rows<T> sums) {
      for (int64_t l = 0; l < op_.width; ++l) {
        double sum = 0;
        for (int64_t i = 0; i < slices; ++i) sum += partials[i][l];
        sums[0][l] = static_cast<T>(sum);
      }
      Finish(place, 0, 1, op_.width, sums);
    });
  }

 private:
  using T = Arithmetic<S>;

  template <typename Cursor>
  bool RunPanels(Place place, const Cursor& start) {
    bool right = true;
    const int64_t rows = start.rows();
    const Sink y = ResultOf(place);
    NextGroup next(place, {y.data, y.dtype, y.stride}, MemberOf<S>(op_.b, place.member), op_.width);
    ForEachSlice(op_.width, kPanelWidth, rows, worker_, [&](int64_t col, int64_t cols) {
      const Rows<const S> b = MemberOf<S>(op_.b, place.member).From(0, col);
      WriteRowsAt(place, rows, cols, y.From(0, col), scratch_.sums, [&](Rows<T> sums) {
        SetToZero(sums, rows, cols);
        LongSums<T> long_sums(sums, rows, cols, scratch_.totals);
        Cursor cursor = start;
        for (bool resume = false;
             cursor.Next() && worker_.Continue(rows * cursor.panel().cols * cols); resume = true) {
          const T* weights = WeightsOf(place, cursor);
          if (!extreme_) long_sums.MakeRoomFor(cursor.panel().cols);
          if (linear_) {
            const Panel panel = cursor.panel();
            Panels<T>().add_weighted(next.RequestedBy(panel), weights,
                                     scratch_.columns.Of(panel, b, cols), cols, sums);
            continue;
          }
          const PanelRow row(cursor.panel());
          for (int64_t i = 0; i < rows; ++i) {
            Aggregate({place.member, place.row + i}, col,
                      {row.batch(), weights + i * Panel::kMaxColumns, b, cols}, resume,
                      sums.From(i));
          }
        }
        long_sums.Finish();
        right &= GapsDidNoHarm(cursor, sums, cols);
        Finish(place, col, rows, cols, sums);
      });
    });
    return right;
  }

  struct Scratch {
    alignas(64) T weights[RowBatch::kCapacity + 1];
    S values[RowBatch::kCapacity + 1];
    PanelColumns<T> columns;
    alignas(64) T sums[std::max(kBatchElements, Panel::kMaxRows* kPanelWidth)];
    T addend[kBatchElements];
    T divisors[RowBatch::kCapacity];
    double totals[Panel::kMaxRows * kPanelWidth];
  };

  const S* ValuesOf(int64_t member) const {
    return static_cast<const S*>(op_.values) + member * op_.values_stride;
  }

  const T* WeightsOf(Place place, RowBatch batch) {
    if (op_.values != nullptr) {
      return ReadAs({ValuesAt(place, batch, ValuesOf(place.member), scratch_.values), kDTypeOf<S>},
                    batch.entries(), scratch_.weights);
    }
    std::fill_n(scratch_.weights, batch.entries(), 1);
    return scratch_.weights;
  }

  template <typename Cursor>
  const T* WeightsOf(Place place, const Cursor& cursor) {
    const Panel panel = cursor.panel();
    if (op_.values != nullptr) {
      cursor.Gather(ValuesOf(place.member), scratch_.values);
      return ReadAs({scratch_.values, kDTypeOf<S>}, panel.rows * Panel::kMaxColumns,
                    scratch_.weights);
    }
    for (int64_t i = 0; i < panel.rows; ++i) {
      T* const row = scratch_.weights + i * Panel::kMaxColumns;
      std::fill_n(row, panel.cols, 0);
      ForEachRunOfBits(panel.MaskOf(i),
                       [&](int first, int count) { std::fill_n(row + first, count, 1); });
    }
    return scratch_.weights;
  }

  // The terms start at the place's row, and at column `col` of the dense operands.
  void Aggregate(Place place, int64_t col, const Terms<S>& terms, bool resume, Rows<T> y) const {
    const AggregationKernels<S>& kernels = Aggregation<S>();
    if (extreme_) return kernels.extremes(terms, op_.reduce == Reduction::kMax ? 1 : -1, resume, y);
    const Rows<const S> extremes = MemberOf<S>(op_.ties.extremes, place.member).From(0, col);
    if (op_.ties.use == Ties::Use::kCount) {
      return kernels.count_ties(terms, extremes.From(place.row), resume, y);
    }
    kernels.sum_ties(terms, MemberOf<S>(op_.ties.factors, place.member).From(place.row, col),
                     extremes, resume, y);
  }

  // All of the member's.
  Sink ResultOf(Place place) const {
    const int64_t rows = op_.pattern->rows * op_.pattern->block_rows;
    return Sink{op_.y, kDTypeOf<S>, op_.width}.From(place.member * rows);
  }

  void Finish(Place place, int64_t col, int64_t rows, int64_t cols, Rows<T> sums) {
    if (finished_) return;
    if (!place.listed()) return FinishConsecutive(place, col, rows, cols, sums);
    for (int64_t i = 0; i < rows; ++i) {
      FinishConsecutive({place.member, place.Row(i)}, col, 1, cols, sums.From(i));
    }
  }

  void FinishConsecutive(Place place, int64_t col, int64_t rows, int64_t cols, Rows<T> sums) {
    if (op_.reduce == Reduction::kMean) DivideByLengths(place, rows, cols, sums);
    if (op_.alpha != 1 || op_.beta != 0) ScaleAndAdd(place, col, rows, cols, sums);
    ApplyChain(op_.chain, {place.member, place.row, col, rows, cols}, sums);
  }

  void DivideByLengths(Place place, int64_t rows, int64_t cols, Rows<T> sums) {
    const Pattern& pattern = *op_.pattern;
    const auto offsets = pattern.offsets().subspan(place.member % pattern.members * pattern.rows);
    for (int64_t i = 0; i < rows; ++i) {
      const int64_t line = (place.row + i) / pattern.block_rows;
      scratch_.divisors[i] =
          std::max<int64_t>((offsets[line + 1] - offsets[line]) * pattern.block_cols, 1);
    }
    Aggregation<S>().divide(scratch_.divisors, rows, cols, sums);
  }

  // sums = alpha * sums + beta * c.
  void ScaleAndAdd(Place place, int64_t col, int64_t rows, int64_t cols, Rows<T> sums) {
    const auto scale_add = Elementwise<T>().scale_add;
    for (int64_t i = 0; i < rows; ++i) {
      const T* c = op_.beta == 0
                       ? nullptr
                       : ReadRow(op_.c, place.member, place.row + i, col, cols, scratch_.addend);
      scale_add(op_.alpha, sums[i], op_.beta, c, cols, sums[i]);
    }
  }

  const Spmm& op_;
  const bool extreme_;
  const bool linear_;
  // Whether the sums are the result.
  const bool finished_;
  const bool stream_;
  Worker& worker_;
  Scratch& scratch_;
};

}  // namespace

Job MakeJob(const Spmm& op, bool reproducible) {
  const bool tied = op.ties.use != Ties::Use::kNone;
  const bool linear = !tied && op.reduce != Reduction::kMax && op.reduce != Reduction::kMin;
  // Up to here, spreading weights over a panel costs more than sharing its loads saves.
  constexpr int64_t kWidestWithoutBands = 8;
  const Walk walk = {op.count,
                     {linear ? "sums" : "extremes", op.b.dtype, op.width},
                     !reproducible && !tied,
                     linear ? std::optional(op.width) : std::nullopt,
                     linear && op.width > kWidestWithoutBands};
  return VisitFloat(op.b.dtype,
                    [&]<typename S>(S) { return WalkPattern<SpmmKernel<S>>(op, walk); });
}

}  // namespace matlane::kernels::cpu
