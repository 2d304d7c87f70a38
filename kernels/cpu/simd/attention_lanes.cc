#include "kernels/cpu/simd/attention_lanes.h"

#include <limits>

#include "kernels/attention_band.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/attention_lanes.cc"
#include "hwy/foreach_target.h"
// Must follow foreach_target.h, which compiles this file once per target.
#include "kernels/cpu/simd/math-inl.h"
#include "kernels/cpu/simd/register_tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace matlane::kernels::cpu::HWY_NAMESPACE {
namespace {

template <typename T>
HWY_INLINE Vec<T> ExcludedScore() {
  return Splat(-std::numeric_limits<T>::infinity());
}

template <typename T>
HWY_INLINE Vec<T> ExcludedWeight() {
  return Splat<T>(-0.0);
}

template <typename T>
HWY_INLINE auto IsExcludedWeight(Vec<T> weight) {
  const hn::RebindToUnsigned<Tag<T>> bits;
  return hn::RebindMask(Tag<T>(),
                        hn::Eq(hn::BitCast(bits, weight), hn::BitCast(bits, ExcludedWeight<T>())));
}

// kRows rows and kVectors vectors of the product, with the sums in registers.
template <typename T, int kRows, int kVectors, bool kSkipsExcluded>
HWY_NOINLINE void MultiplyStrip(const LaneProduct<T>& p, int64_t row, int64_t lane) {
  Vec<T> sums[kRows][kVectors];
  int64_t row_starts[kRows];
  MATLANE_UNROLL for (int i = 0; i < kRows; ++i) {
    row_starts[i] = i * p.a_row_stride;
    MATLANE_UNROLL for (int v = 0; v < kVectors; ++v) sums[i][v] = Splat<T>(0);
  }
  const int64_t width = p.width;
  const int64_t a_step = p.a_depth_stride;
  const T* a = p.a + row * p.a_row_stride;
  const T* b = p.b + lane;
  for (int64_t left = p.depth; left > 0; --left, a = Opaque(a + a_step), b += width) {
    Vec<T> right[kVectors];
    MATLANE_UNROLL for (int v = 0; v < kVectors; ++v) right[v] = Load<T>(b + v * kLanes<T>);
    MATLANE_UNROLL for (int i = 0; i < kRows; ++i) {
      const Vec<T> factor = Splat(a[row_starts[i]]);
      MATLANE_UNROLL for (int v = 0; v < kVectors; ++v) {
        AddProduct<T>(
            kSkipsExcluded ? hn::IfThenZeroElse(IsExcludedWeight<T>(right[v]), factor) : factor,
            right[v], sums[i][v]);
      }
    }
  }
  const Vec<T> alpha = Splat(p.alpha);
  const T* const beta = p.beta;
  ForEachRow<kRows>(Rows<T>{p.y, width}.From(row, lane), [&](int i, T* y) MATLANE_LAMBDA {
    MATLANE_UNROLL for (int v = 0; v < kVectors; ++v) {
      const int64_t j = v * kLanes<T>;
      Vec<T> result = hn::Mul(sums[i][v], alpha);
      if (beta != nullptr) result = hn::MulAdd(Load<T>(y + j), Load<T>(beta + lane + j), result);
      Store<T>(result, y + j);
    }
  });
}

template <typename T, int kVectors, bool kSkipsExcluded = false>
HWY_INLINE void MultiplyPanel(const LaneProduct<T>& p, int64_t lane, Lookahead& ahead) {
  // It takes eight sums to hide the latency of a multiply-add.
  constexpr int kMost = kVectors * 2 <= kTileVectors ? 8 : kTileRows;
  int64_t row = 0;
  // Two strips of four are faster than six rows and two.
  for (; p.rows - row >= kMost && (kMost == 8 || p.rows - row != 8); row += kMost) {
    ahead.Step();
    MultiplyStrip<T, kMost, kVectors, kSkipsExcluded>(p, row, lane);
  }
  for (; p.rows - row >= 4; row += 4) {
    ahead.Step();
    MultiplyStrip<T, 4, kVectors, kSkipsExcluded>(p, row, lane);
  }
  for (; row < p.rows; ++row) MultiplyStrip<T, 1, kVectors, kSkipsExcluded>(p, row, lane);
}

template <typename T>
void Multiply(const LaneProduct<T>& p, Lookahead& ahead) {
  ahead.SpreadOver(p.rows / 8 * CeilDiv(p.width, kPanelWidth<T>));
  for (int64_t lane = 0, vectors = 0; lane < p.width; lane += vectors * kLanes<T>) {
    vectors = std::min<int64_t>((p.width - lane) / kLanes<T>, p.skips_excluded ? 1 : kTileVectors);
    if (p.skips_excluded) {
      MultiplyPanel<T, 1, true>(p, lane, ahead);
    } else if (vectors == 1) {
      MultiplyPanel<T, 1>(p, lane, ahead);
    } else if (vectors == 2) {
      MultiplyPanel<T, 2>(p, lane, ahead);
    } else if constexpr (kTileVectors == 4) {
      vectors == 3 ? MultiplyPanel<T, 3>(p, lane, ahead) : MultiplyPanel<T, 4>(p, lane, ahead);
    }
  }
}

template <typename T>
bool MakeMask(BiasKind kind, LaneBand band, int64_t rows, int64_t width, T* bias) {
  const Tag<T> d;
  auto any_kept = hn::FirstN(d, 0);
  for (int64_t i = 0; i < rows; ++i) {
    const Vec<T> first = Splat<T>(std::clamp<int64_t>(band.first + i, 0, band.tokens));
    const Vec<T> end = Splat<T>(std::clamp<int64_t>(band.end + i, 0, band.tokens));
    Vec<T> lane = hn::Iota(d, 0);
    for (const T* row_end = bias + width; bias != row_end; bias += kLanes<T>) {
      auto kept = hn::AndNot(hn::Lt(lane, first), hn::Lt(lane, end));
      Vec<T> addend = Splat<T>(0);
      if (kind == BiasKind::kKeeps) kept = hn::AndNot(hn::Eq(Load<T>(bias), addend), kept);
      if (kind == BiasKind::kAdds) {
        addend = Load<T>(bias);
        kept = hn::AndNot(hn::Eq(addend, ExcludedScore<T>()), kept);
      }
      Store<T>(hn::IfThenElse(kept, addend, ExcludedScore<T>()), bias);
      any_kept = hn::Or(any_kept, kept);
      lane = hn::Add(lane, Splat<T>(kLanes<T>));
    }
  }
  return !hn::AllFalse(d, any_kept);
}

template <typename T>
void AddMask(const T* mask, int64_t count, T* scores) {
  for (int64_t i = 0; i < count; i += kLanes<T>) {
    const Vec<T> addend = Load<T>(mask + i);
    Store<T>(hn::IfThenElse(hn::Eq(addend, ExcludedScore<T>()), addend,
                            hn::Add(Load<T>(scores + i), addend)),
             scores + i);
  }
}

template <typename T>
void Raise(const T* scores, int64_t rows, int64_t width, T* highest, T* shrink) {
  for (int64_t lane = 0; lane < width; lane += kLanes<T>) {
    const Rows<const T> x = {scores + lane, width};
    const Vec<T> before = Load<T>(highest + lane);
    Vec<T> max = before;
    int64_t i = 0;
    for (; i + 4 <= rows; i += 4) {
      max = hn::Max(max, hn::Max(hn::Max(Load<T>(x[i]), Load<T>(x[i + 1])),
                                 hn::Max(Load<T>(x[i + 2]), Load<T>(x[i + 3]))));
    }
    for (; i < rows; ++i) max = hn::Max(max, Load<T>(x[i]));
    Store<T>(max, highest + lane);
    Store<T>(ExpOfNonPositive<T>(hn::Sub(before, max)), shrink + lane);
  }
}

template <typename T>
HWY_INLINE void ShrinkAndAdd(const T* shrink, Vec<T> sum, T* totals) {
  Store<T>(hn::MulAdd(Load<T>(totals), Load<T>(shrink), sum), totals);
}

template <typename T>
void Weigh(T* scores, int64_t rows, int64_t width, const T* highest, const T* shrink,
           bool marks_excluded, T* totals) {
  for (int64_t lane = 0; lane < width; lane += kLanes<T>) {
    const Vec<T> max = Load<T>(highest + lane);
    Vec<T> sum = Splat<T>(0);
    for (int64_t at = lane; at < rows * width; at += width) {
      const Vec<T> score = Load<T>(scores + at);
      Vec<T> weight = ExpOfNonPositive<T>(hn::Sub(score, max));
      if (HWY_UNLIKELY(marks_excluded)) {
        weight = hn::IfThenElse(hn::Eq(score, ExcludedScore<T>()), ExcludedWeight<T>(), weight);
      }
      Store<T>(weight, scores + at);
      sum = hn::Add(sum, weight);
    }
    ShrinkAndAdd(shrink + lane, sum, totals + lane);
  }
}

template <typename T>
void WeighDots(const T* scores, const T* dots, int64_t rows, int64_t width, const T* highest,
               const T* shrink, T* totals) {
  for (int64_t lane = 0; lane < width; lane += kLanes<T>) {
    const Vec<T> max = Load<T>(highest + lane);
    Vec<T> sum = Splat<T>(0);
    Vec<T> weighted = Splat<T>(0);
    for (int64_t at = lane; at < rows * width; at += width) {
      const Vec<T> score = Load<T>(scores + at);
      const Vec<T> weight = ExpOfNonPositive<T>(hn::Sub(score, max));
      const Vec<T> dot = hn::IfThenZeroElse(hn::Eq(score, ExcludedScore<T>()), Load<T>(dots + at));
      sum = hn::Add(sum, weight);
      weighted = hn::MulAdd(weight, dot, weighted);
    }
    ShrinkAndAdd(shrink + lane, sum, totals + lane);
    ShrinkAndAdd(shrink + lane, weighted, totals + width + lane);
  }
}

template <typename T>
void Differentiate(LaneStatistics<T> statistics, int64_t rows, int64_t width, T* scores,
                   T* gradients) {
  for (int64_t i = 0; i < rows; ++i, scores += width, gradients += width) {
    for (int64_t lane = 0; lane < width; lane += kLanes<T>) {
      const auto get = [&](const T* statistic) MATLANE_LAMBDA {
        return statistics.by_row ? Splat(statistic[i * kQueryStatistics])
                                 : Load<T>(statistic + lane);
      };
      const Vec<T> score = Load<T>(scores + lane);
      const Vec<T> weight = hn::Mul(ExpOfNonPositive<T>(hn::Sub(score, get(statistics.highest))),
                                    get(statistics.inverse_total));
      const Vec<T> gradient =
          hn::Mul(weight, hn::Sub(Load<T>(gradients + lane), get(statistics.mean_dot)));
      const auto excluded = hn::Eq(score, ExcludedScore<T>());
      Store<T>(hn::IfThenElse(excluded, ExcludedWeight<T>(), weight), scores + lane);
      Store<T>(hn::IfThenElse(excluded, ExcludedWeight<T>(), gradient), gradients + lane);
    }
  }
}

template <typename T>
bool Scale(const T* factors, int64_t rows, int64_t width, T* y) {
  auto finite = hn::FirstN(Tag<T>(), kLanes<T>);
  for (int64_t lane = 0; lane < width; lane += kLanes<T>) {
    const Vec<T> factor = Load<T>(factors + lane);
    for (int64_t at = lane; at < rows * width; at += width) {
      const Vec<T> scaled = hn::Mul(Load<T>(y + at), factor);
      finite = hn::And(finite, hn::IsFinite(scaled));
      Store<T>(scaled, y + at);
    }
  }
  return hn::AllTrue(Tag<T>(), finite);
}

template <typename T>
constexpr AttentionLaneKernels<T> kTable = {kLanes<T>,    Multiply<T>,      MakeMask<T>,
                                            AddMask<T>,   Raise<T>,         Weigh<T>,
                                            WeighDots<T>, Differentiate<T>, Scale<T>};

const PerArithmeticType<AttentionLaneKernels>& Tables() {
  static constexpr std::tuple kTables = {kTable<double>, kTable<float>};
  return kTables;
}

}  // namespace
}  // namespace matlane::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace matlane::kernels::cpu {

HWY_EXPORT(Tables);

const PerArithmeticType<AttentionLaneKernels>& AllAttentionLaneKernels() {
  return HWY_DYNAMIC_DISPATCH(Tables)();
}

}  // namespace matlane::kernels::cpu
#endif
