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
class SpmmKernel {
 public:
  SpmmKernel(const Spmm& op, Worker& worker)
      : op_(op),
        extreme_(op.reduce == Reduction::kMax || op.reduce == Reduction::kMin),
        linear_(!extreme_ && op.ties.use == Ties::Use::kNone),
        stream_(op.reduce == Reduction::kSum && op.alpha == 1 && op.beta == 0 && op.chain.empty() &&
                ShouldStream<S>(op.count * op.pattern->rows * op.width)),
        worker_(worker),
        scratch_(worker.Scratch<Scratch>()) {}

  void RunBatch(Place place, RowBatch batch) {
    const T* weights = WeightsOf(place, batch);
    const Rows<const S> b = MemberOf<S>(op_.b, place.member);
    WriteAs(ResultAt(place), batch.rows, op_.width, scratch_.sums, [&](Rows<T> sums) {
      if (linear_) {
        WeightedRows<S>().batch(batch, weights, b, op_.width, stream_, sums);
      } else {
        Aggregate(place, 0, {batch, weights, b, op_.width}, /*resume=*/false, sums);
      }
      Finish(place, 0, batch.rows, op_.width, sums);
    });
  }

  template <typename Cursor>
  bool RunPanels(Place place, const Cursor& start) {
    // Only in a plain sum does a gap act as a zero.
    if (Cursor::kHasGaps && !linear_) return false;
    bool right = true;
    const int64_t rows = start.rows();
    ForEachSlice(op_.width, kPanelWidth, rows, worker_, [&](int64_t col, int64_t cols) {
      const Rows<const S> b = MemberOf<S>(op_.b, place.member).From(0, col);
      WriteAs(ResultAt(place).From(0, col), rows, cols, scratch_.sums, [&](Rows<T> sums) {
        for (int64_t i = 0; i < rows; ++i) std::fill_n(sums[i], cols, 0);
        LongSums<T> long_sums(sums, rows, cols, scratch_.totals);
        Cursor cursor = start;
        for (bool resume = false;
             cursor.Next() && worker_.Continue(rows * cursor.panel().cols * cols); resume = true) {
          const T* weights = WeightsOf(place, cursor);
          if (!extreme_) long_sums.MakeRoomFor(cursor.panel().cols);
          if (linear_) {
            WeightedRows<S>().panel(cursor.panel(), weights, b, cols, sums);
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

 private:
  using T = Arithmetic<S>;

  struct Scratch {
    T weights[RowBatch::kCapacity + 1];
    S values[kPanelElements];
    T sums[std::max(kBatchElements, Panel::kMaxRows* kPanelWidth)];
    T addend[kBatchElements];
    T divisors[RowBatch::kCapacity];
    double totals[Panel::kMaxRows * kPanelWidth];
  };

  const S* ValuesOf(int64_t member) const {
    return static_cast<const S*>(op_.values) + member * op_.values_stride;
  }

  const T* WeightsOf(Place place, RowBatch batch) {
    if (op_.values != nullptr) {
      return ReadAs({ValuesOf(place.member) + place.value, kDTypeOf<S>}, batch.entries(),
                    scratch_.weights);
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
      std::fill_n(row + panel.SpanOf(i).first, panel.SpanOf(i).size(), 1);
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

  Sink ResultAt(Place place) const {
    const int64_t rows = op_.pattern->rows * op_.pattern->block_rows;
    return Sink{op_.y, kDTypeOf<S>, op_.width}.From(place.member * rows + place.row);
  }

  void Finish(Place place, int64_t col, int64_t rows, int64_t cols, Rows<T> sums) {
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
  const bool stream_;
  Worker& worker_;
  Scratch& scratch_;
};

}  // namespace

Job MakeJob(const Spmm& op) {
  return VisitFloat(op.b.dtype, [&]<typename S>(S) {
    return WalkPattern<SpmmKernel<S>>(op, op.count, op.width);
  });
}

}  // namespace matlane::kernels::cpu
