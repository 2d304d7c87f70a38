#include "kernels/cpu/jobs.h"
#include "kernels/cpu/long_sums.h"
#include "kernels/cpu/panel_steps.h"
#include "kernels/cpu/pattern_walk.h"
#include "kernels/cpu/product_chain.h"
#include "kernels/cpu/simd/weighted_rows.h"
#include "kernels/cpu/views.h"

namespace matlane::kernels::cpu {
namespace {

template <typename S>
class SpmmKernel {
 public:
  SpmmKernel(const Spmm& op, Worker& worker)
      : op_(op),
        stream_(op.alpha == 1 && op.beta == 0 && op.chain.empty() &&
                ShouldStream<S>(op.count * op.pattern->rows * op.width)),
        worker_(worker),
        scratch_(worker.Scratch<Scratch>()) {}

  void RunBatch(Place place, RowBatch batch) {
    const T* weights = ReadAs({ValuesOf(place.member) + place.value, kDTypeOf<S>}, batch.entries(),
                              scratch_.weights);
    WriteAs(ResultAt(place), batch.rows, op_.width, scratch_.sums, [&](Rows<T> sums) {
      WeightedRows<S>().batch(batch, weights, MemberOf<S>(op_.b, place.member), op_.width, stream_,
                              sums);
      Finish(place, 0, batch.rows, op_.width, sums);
    });
  }

  template <typename Cursor>
  bool RunPanels(Place place, const Cursor& start) {
    bool right = true;
    const int64_t rows = start.rows();
    ForEachSlice(op_.width, kPanelWidth, rows, worker_, [&](int64_t col, int64_t cols) {
      const Rows<const S> b = MemberOf<S>(op_.b, place.member).From(0, col);
      WriteAs(ResultAt(place).From(0, col), rows, cols, scratch_.sums, [&](Rows<T> sums) {
        for (int64_t i = 0; i < rows; ++i) std::fill_n(sums[i], cols, 0);
        LongSums<T> long_sums(sums, rows, cols, scratch_.totals);
        Cursor cursor = start;
        while (cursor.Next() && worker_.Continue(rows * cursor.panel().cols * cols)) {
          cursor.Gather(ValuesOf(place.member), scratch_.values);
          const T* weights =
              ReadAs({scratch_.values, kDTypeOf<S>}, rows * Panel::kMaxColumns, scratch_.weights);
          long_sums.MakeRoomFor(cursor.panel().cols);
          WeightedRows<S>().panel(cursor.panel(), weights, b, cols, sums);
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
    double totals[Panel::kMaxRows * kPanelWidth];
  };

  const S* ValuesOf(int64_t member) const {
    return static_cast<const S*>(op_.values) + member * op_.values_stride;
  }

  Sink ResultAt(Place place) const {
    const int64_t rows = op_.pattern->rows * op_.pattern->block_rows;
    return Sink{op_.y, kDTypeOf<S>, op_.width}.From(place.member * rows + place.row);
  }

  void Finish(Place place, int64_t col, int64_t rows, int64_t cols, Rows<T> sums) {
    if (op_.alpha != 1 || op_.beta != 0) ScaleAndAdd(place, col, rows, cols, sums);
    ApplyChain(op_.chain, {place.member, place.row, col, rows, cols}, sums);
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
