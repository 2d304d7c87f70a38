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
class SddmmKernel final : public PatternVisitor {
 public:
  SddmmKernel(const Sddmm& op, Worker& worker)
      : op_(op), worker_(worker), scratch_(worker.Scratch<Scratch>()) {}

  void RunBatch(Place place, RowBatch batch) override {
    const Rows<const S> a = RowsAt(place, batch.rows, MemberOf<S>(op_.a, place.member), op_.width,
                                   scratch_.listed_rows);
    DotsOfBatch(batch, a, MemberOf<S>(op_.b, place.member), op_.width, scratch_.spare,
                scratch_.dots);
    const S* const c = op_.beta == 0
                           ? nullptr
                           : ValuesAt(place, batch, static_cast<const S*>(op_.c), scratch_.values);
    WriteValuesAt(place, batch, ResultOf<S>(op_, place.member), scratch_.values,
                  [&](S* y) { Finish(c, batch.entries(), y); });
  }

  void RunBlocks(Place place, const BlockCursor& blocks) override { RunPanels(place, blocks); }

  bool RunGroup(Place place, const GroupCursor& group) override {
    RunPanels(place, group);
    return true;
  }

  void RunPiece(Place place, RowBatch piece, double* /*partial*/) override {
    RunBatch(place, piece);
  }

 private:
  using T = Arithmetic<S>;
  static constexpr int64_t kCapacity = RowBatch::kCapacity + 1;

  struct Scratch {
    alignas(64) T dots[kCapacity + kPadding];
    T spare[kCapacity + kPadding];
    S values[kCapacity];
    S listed_rows[kListedElements];
    PanelDotScratch<T> panel;
  };

  template <typename Cursor>
  void RunPanels(Place place, Cursor cursor) {
    PanelDots<S> dots(place, MemberOf<S>(op_.a, place.member), MemberOf<S>(op_.b, place.member),
                      op_.width, scratch_.panel, worker_);
    S* const y = ResultOf<S>(op_, place.member);
    while (cursor.Next() && dots.Compute(cursor.panel(), scratch_.dots)) {
      if constexpr (std::is_same_v<S, T>) {
        if (op_.alpha == 1 && op_.beta == 0) {
          cursor.Scatter(scratch_.dots, y);
          continue;
        }
      }
      if (op_.beta != 0) cursor.Gather(static_cast<const S*>(op_.c), scratch_.values);
      Finish(scratch_.values, cursor.rows() * Panel::kMaxColumns, scratch_.values);
      cursor.Scatter(scratch_.values, y);
    }
  }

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
class TiedSddmmKernel final : public PatternVisitor {
 public:
  TiedSddmmKernel(const Sddmm& op, Worker& worker)
      : op_(op), worker_(worker), scratch_(worker.Scratch<Scratch>()) {}

  void RunBatch(Place place, RowBatch batch) override {
    Dots(place, batch, static_cast<const T*>(op_.c) + place.value,
         ResultOf<T>(op_, place.member) + place.value);
  }

  bool RunGroup(Place /*place*/, const GroupCursor& /*group*/) override { return false; }

  void RunBlocks(Place place, const BlockCursor& blocks) override {
    for (BlockCursor cursor = blocks; cursor.Next();) {
      cursor.Gather(static_cast<const T*>(op_.c), scratch_.weights);
      const PanelRow row(cursor.panel());
      for (int64_t i = 0; i < cursor.rows(); ++i) {
        const int64_t first = i * Panel::kMaxColumns;
        if (!Dots({place.member, place.row + i}, row.batch(), scratch_.weights + first,
                  scratch_.dots + first)) {
          return;
        }
      }
      cursor.Scatter(scratch_.dots, ResultOf<T>(op_, place.member));
    }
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

Job MakeJob(const Sddmm& op, bool reproducible) {
  const StepKind kind = {"dots", op.a.dtype, op.width};
  if (op.ties.use != Ties::Use::kNone) {
    return op.a.dtype == DType::kFloat64
               ? WalkPattern<TiedSddmmKernel<double>>(op, {op.count, kind})
               : WalkPattern<TiedSddmmKernel<float>>(op, {op.count, kind});
  }
  return VisitFloat(op.a.dtype, [&]<typename S>(S) {
    return WalkPattern<SddmmKernel<S>>(op, {op.count, kind, !reproducible, 0});
  });
}

}  // namespace matlane::kernels::cpu
