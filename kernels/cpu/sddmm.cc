#include "kernels/cpu/jobs.h"
#include "kernels/cpu/panel_steps.h"
#include "kernels/cpu/pattern_walk.h"
#include "kernels/cpu/views.h"

namespace matlane::kernels::cpu {
namespace {

template <typename S>
class SddmmKernel {
 public:
  SddmmKernel(const Sddmm& op, Worker& worker)
      : op_(op), worker_(worker), scratch_(worker.Scratch<Scratch>()) {}

  void RunBatch(Place place, RowBatch batch) {
    DotsOfBatch(batch, MemberOf<S>(op_.a, place.member).From(place.row),
                MemberOf<S>(op_.b, place.member), op_.width, scratch_.spare, scratch_.dots);
    Finish(op_.beta == 0 ? nullptr : static_cast<const S*>(op_.c) + place.value, batch.entries(),
           ResultOf(place.member) + place.value);
  }

  template <typename Cursor>
  bool RunPanels(Place place, Cursor cursor) {
    const Rows<const S> a = MemberOf<S>(op_.a, place.member).From(place.row);
    const Rows<const S> b = MemberOf<S>(op_.b, place.member);
    while (cursor.Next() &&
           DotsOfPanel(cursor.panel(), a, b, op_.width, scratch_.panel, scratch_.dots, worker_)) {
      if (op_.beta != 0) cursor.Gather(static_cast<const S*>(op_.c), scratch_.values);
      Finish(scratch_.values, cursor.rows() * Panel::kMaxColumns, scratch_.values);
      cursor.Scatter(scratch_.values, ResultOf(place.member));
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

  S* ResultOf(int64_t member) const {
    const Pattern& pattern = *op_.pattern;
    return static_cast<S*>(op_.y) + (pattern.members == 1 ? member * pattern.value_count() : 0);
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

}  // namespace

Job MakeJob(const Sddmm& op) {
  return VisitFloat(op.a.dtype, [&]<typename S>(S) {
    return WalkPattern<SddmmKernel<S>>(op, op.count, op.width);
  });
}

}  // namespace matlane::kernels::cpu
