#include "kernels/cpu/jobs.h"
#include "kernels/cpu/panel_row.h"
#include "kernels/cpu/panel_steps.h"
#include "kernels/cpu/pattern_walk.h"
#include "kernels/cpu/simd/aggregation.h"
#include "kernels/cpu/views.h"

namespace matlane::kernels::cpu {
namespace {

template <typename S>
S* ResultOf(const Sddmm& op, int64_t member) {
  const Pattern& pattern = *op.pattern;
  return static_cast<S*>(op.y) + (pattern.members == 1 ? member * pattern.value_count() : 0);
}

template <typename S>
class SddmmKernel {
 public:
  SddmmKernel(const Sddmm& op, Worker& worker)
      : op_(op), worker_(worker), scratch_(worker.Scratch<Scratch>()) {}

  void RunBatch(Place place, RowBatch batch) {
    DotsOfBatch(batch, MemberOf<S>(op_.a, place.member).From(place.row),
                MemberOf<S>(op_.b, place.member), op_.width, scratch_.spare, scratch_.dots);
    Finish(op_.beta == 0 ? nullptr : static_cast<const S*>(op_.c) + place.value, batch.entries(),
           ResultOf<S>(op_, place.member) + place.value);
  }

  template <typename Cursor>
  bool RunPanels(Place place, Cursor cursor) {
    const Rows<const S> a = MemberOf<S>(op_.a, place.member).From(place.row);
    const Rows<const S> b = MemberOf<S>(op_.b, place.member);
    while (cursor.Next() &&
           DotsOfPanel(cursor.panel(), a, b, op_.width, scratch_.panel, scratch_.dots, worker_)) {
      if (op_.beta != 0) cursor.Gather(static_cast<const S*>(op_.c), scratch_.values);
      Finish(scratch_.values, cursor.rows() * Panel::kMaxColumns, scratch_.values);
      cursor.Scatter(scratch_.values, ResultOf<S>(op_, place.member));
    }
    return true;
  }

 private:
  using T = Arithmetic<S>;
  static constexpr int64_t kCapacity = RowBatch::kCapacity + 1;

  struct Scratch {
    alignas(64) T dots[kCapacity + kPadding];
    T spare[kCapacity + kPadding];
    S values[kPanelElements];
    PanelDotScratch<T> panel;
  };

  // y = alpha * dots + beta * c.
  void Finish(const S* c, int64_t count, S* y) {
    const T* addend = op_.beta == 0 ? nullptr : ReadAs({c, kDTypeOf<S>}, count, scratch_.spare);
    WriteAs({y, kDTypeOf<S>}, 1, count, scratch_.dots, [&](Rows<T> result) {
      Elementwise<T>().scale_add(op_.alpha, scratch_.dots, op_.beta, addend, count, result.data);
    });
  }

  const Sddmm& op_;
  Worker& worker_;
  Scratch& scratch_;
};

// With Ties.
template <typename T>
class TiedSddmmKernel {
 public:
  TiedSddmmKernel(const Sddmm& op, Worker& worker)
      : op_(op), worker_(worker), scratch_(worker.Scratch<Scratch>()) {}

  void RunBatch(Place place, RowBatch batch) {
    Dots(place, batch, static_cast<const T*>(op_.c) + place.value,
         ResultOf<T>(op_, place.member) + place.value);
  }

  bool RunPanels(Place /*place*/, const BandCursor& /*band*/) { return false; }

  bool RunPanels(Place place, BlockCursor cursor) {
    while (cursor.Next()) {
      cursor.Gather(static_cast<const T*>(op_.c), scratch_.weights);
      const PanelRow row(cursor.panel());
      for (int64_t i = 0; i < cursor.rows(); ++i) {
        const int64_t first = i * Panel::kMaxColumns;
        if (!Dots({place.member, place.row + i}, row.batch(), scratch_.weights + first,
                  scratch_.dots + first)) {
          return true;
        }
      }
      cursor.Scatter(scratch_.dots, ResultOf<T>(op_, place.member));
    }
    return true;
  }

 private:
  struct Scratch {
    T weights[kPanelElements];
    T dots[kPanelElements];
    T parts[RowBatch::kCapacity];
    double totals[RowBatch::kCapacity];
  };

  // False if the job was cancelled.
  bool Dots(Place place, RowBatch batch, const T* weights, T* dots) {
    const int64_t entries = batch.entries();
    if (entries == 0) return true;
    std::fill_n(scratch_.totals, entries, 0);
    const auto add_slice = [&](int64_t l, int64_t length) {
      Aggregation<T>().dot_ties(
          {batch, weights, MemberOf<T>(op_.b, place.member).From(0, l), length},
          MemberOf<T>(op_.a, place.member).From(place.row, l),
          MemberOf<T>(op_.ties.extremes, place.member).From(place.row, l), scratch_.parts);
      for (int64_t e = 0; e < entries; ++e) scratch_.totals[e] += scratch_.parts[e];
    };
    if (!ForEachSlice(op_.width, kLongestChain, entries, worker_, add_slice)) return false;
    std::copy_n(scratch_.totals, entries, dots);
    return true;
  }

  const Sddmm& op_;
  Worker& worker_;
  Scratch& scratch_;
};

}  // namespace

Job MakeJob(const Sddmm& op) {
  if (op.ties.use != Ties::Use::kNone) {
    return op.a.dtype == DType::kFloat64
               ? WalkPattern<TiedSddmmKernel<double>>(op, op.count, op.width)
               : WalkPattern<TiedSddmmKernel<float>>(op, op.count, op.width);
  }
  return VisitFloat(op.a.dtype, [&]<typename S>(S) {
    return WalkPattern<SddmmKernel<S>>(op, op.count, op.width);
  });
}

}  // namespace matlane::kernels::cpu
