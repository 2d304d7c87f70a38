#include "kernels/cpu/simd/aggregation.h"

#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/aggregation.cc"
#include "hwy/foreach_target.h"
// Must follow foreach_target.h, which compiles this file once per target.
#include "kernels/cpu/simd/strips-inl.h"

HWY_BEFORE_NAMESPACE();
namespace matlane::kernels::cpu::HWY_NAMESPACE {
namespace {

// A fold combines a row's terms, one vector of columns at a time:
//   Own(row, l, lanes)          what it keeps at hand of the row, at element l
//   Start()                     the state before any term
//   Add(state, own, weight, column, l, lanes)
//   Result(state)               what y holds
//   Merge(earlier, later)       of two results

// The smallest term is the negative of the largest of their negatives, exactly.
template <typename S, typename T = Arithmetic<S>>
struct ExtremeFold {
  // Keeps NaN, and of equals the first. Highway's Max treats NaN differently on each target. x86
  // gives the second argument then, and is quicker by it than by a comparison with `first`.
  static HWY_INLINE Vec<T> Larger(Vec<T> first, Vec<T> second) {
    if constexpr (kHasAvx2)
      return hn::IfThenElse(hn::IsNaN(second), second, hn::Max(second, first));
    return hn::IfThenElse(hn::Or(hn::Gt(second, first), hn::IsNaN(second)), second, first);
  }

  HWY_INLINE void Prefetch(int64_t column, int64_t l, int64_t width) const {
    PrefetchRow(b[column] + l, width);
  }
  HWY_INLINE Vec<T> Own(int64_t /*row*/, int64_t /*l*/, auto /*lanes*/) const { return Start(); }
  HWY_INLINE Vec<T> Start() const { return Splat(-std::numeric_limits<T>::infinity()); }
  HWY_INLINE Vec<T> Add(Vec<T> state, Vec<T> /*own*/, T weight, int64_t column, int64_t l,
                        auto lanes) const {
    return Larger(state, hn::Mul(Splat(sign * weight), lanes.Get(b[column] + l)));
  }
  HWY_INLINE Vec<T> Result(Vec<T> state) const { return hn::Mul(Splat(sign), state); }
  HWY_INLINE Vec<T> Merge(Vec<T> earlier, Vec<T> later) const {
    return Result(Larger(Result(earlier), Result(later)));
  }

  Rows<const S> b;
  T sign;
};

template <typename T>
struct SumFold {
  HWY_INLINE Vec<T> Own(int64_t row, int64_t l, auto lanes) const {
    return lanes.Get(by_row[row] + l);
  }
  HWY_INLINE Vec<T> Start() const { return Splat<T>(0); }
  HWY_INLINE Vec<T> Result(Vec<T> state) const { return state; }
  HWY_INLINE Vec<T> Merge(Vec<T> earlier, Vec<T> later) const { return hn::Add(earlier, later); }

  Rows<const T> by_row;
};

template <typename T>
struct CountTiesFold : SumFold<T> {
  HWY_INLINE void Prefetch(int64_t column, int64_t l, int64_t width) const {
    PrefetchRow(b[column] + l, width);
  }
  HWY_INLINE Vec<T> Add(Vec<T> state, Vec<T> extreme, T weight, int64_t column, int64_t l,
                        auto lanes) const {
    const auto tied = hn::Eq(hn::Mul(Splat(weight), lanes.Get(b[column] + l)), extreme);
    return hn::Add(state, hn::IfThenElseZero(tied, Splat<T>(1)));
  }

  Rows<const T> b;
};

template <typename T>
struct SumTiesFold : SumFold<T> {
  HWY_INLINE void Prefetch(int64_t column, int64_t l, int64_t width) const {
    PrefetchRow(b[column] + l, width);
    PrefetchRow(extremes[column] + l, width);
  }
  HWY_INLINE Vec<T> Add(Vec<T> state, Vec<T> factor, T weight, int64_t column, int64_t l,
                        auto lanes) const {
    const auto tied = hn::Eq(hn::Mul(Splat(weight), factor), lanes.Get(extremes[column] + l));
    return hn::MulAdd(hn::IfThenElseZero(tied, Splat(weight)), lanes.Get(b[column] + l), state);
  }

  Rows<const T> b;
  Rows<const T> extremes;
};

// The strip from element l on. Long rows go in parts, which keeps their sums accurate.
template <int kVectors, typename Fold, typename T, typename L>
HWY_NOINLINE void FoldStrip(Fold fold, RowBatch batch, const T* weights, int64_t l, L lanes,
                            bool resume, Rows<T> y) {
  for (int64_t row = 0; row < batch.rows; ++row) {
    const int64_t begin = batch.Begin(row);
    const int64_t end = batch.Begin(row + 1);
    T* const to = y[row] + l;
    Vec<T> own[kVectors];
    MATLANE_UNROLL for (int v = 0; v < kVectors; ++v) {
      own[v] = fold.Own(row, l + v * kLanes<T>, lanes);
      if (begin == end && !resume) lanes.Put(Splat<T>(0), to + v * kLanes<T>);
    }
    for (int64_t e = begin; e < end;) {
      const bool merge = resume || e > begin;
      Vec<T> states[kVectors];
      MATLANE_UNROLL for (int v = 0; v < kVectors; ++v) states[v] = fold.Start();
      for (const int64_t last = std::min(end, e + kLongestChain); e < last; ++e) {
        if (batch.lookahead > 0) {
          fold.Prefetch(batch.columns[e + batch.lookahead], l, kVectors * kLanes<T>);
        }
        MATLANE_UNROLL for (int v = 0; v < kVectors; ++v) {
          states[v] =
              fold.Add(states[v], own[v], weights[e], batch.columns[e], l + v * kLanes<T>, lanes);
        }
      }
      MATLANE_UNROLL for (int v = 0; v < kVectors; ++v) {
        Vec<T> result = fold.Result(states[v]);
        if (merge) result = fold.Merge(lanes.Get(to + v * kLanes<T>), result);
        lanes.Put(result, to + v * kLanes<T>);
      }
    }
  }
}

template <typename Fold, typename S, typename T>
HWY_INLINE void FoldRows(const Fold& fold, const Terms<S>& terms, bool resume, Rows<T> y) {
  // The states and what is kept at hand then fit sixteen registers.
  constexpr int kStrip = 4;
  ForEachStrip<T, kStrip>(0, terms.width, [&]<int kVectors>(int64_t l, auto lanes) MATLANE_LAMBDA {
    FoldStrip<kVectors>(fold, terms.batch, terms.weights, l, lanes, resume, y);
  });
}

template <typename S, typename T>
void Extremes(const Terms<S>& terms, T sign, bool resume, Rows<T> y) {
  FoldRows(ExtremeFold<S>{terms.b, sign}, terms, resume, y);
}

template <typename T>
void Divide(const T* divisors, int64_t rows, int64_t width, Rows<T> y) {
  for (int64_t i = 0; i < rows; ++i) {
    ForEachVector<T>(width, [&](int64_t l, auto lanes) MATLANE_LAMBDA {
      lanes.Put(hn::Div(lanes.Get(y[i] + l), Splat(divisors[i])), y[i] + l);
    });
  }
}

template <typename T>
void CountTies(const Terms<T>& terms, Rows<const T> extremes, bool resume, Rows<T> y) {
  FoldRows(CountTiesFold<T>{{extremes}, terms.b}, terms, resume, y);
}

template <typename T>
void SumTies(const Terms<T>& terms, Rows<const T> factors, Rows<const T> extremes, bool resume,
             Rows<T> y) {
  FoldRows(SumTiesFold<T>{{factors}, terms.b, extremes}, terms, resume, y);
}

template <typename T>
void DotTies(const Terms<T>& terms, Rows<const T> a, Rows<const T> extremes, T* dots) {
  const auto [batch, weights, b, width] = terms;
  for (int64_t row = 0; row < batch.rows; ++row) {
    const T* const left = a[row];
    const T* const extreme = extremes[row];
    for (int64_t e = batch.Begin(row); e < batch.Begin(row + 1); ++e) {
      if (batch.lookahead > 0) PrefetchRow(b[batch.columns[e + batch.lookahead]], width);
      const T* const right = b[batch.columns[e]];
      const Vec<T> weight = Splat(weights[e]);
      Vec<T> sum = Splat<T>(0);
      ForEachVector<T>(width, [&](int64_t l, auto lanes) MATLANE_LAMBDA {
        const Vec<T> x = lanes.Get(right + l);
        const auto tied = hn::Eq(hn::Mul(weight, x), lanes.Get(extreme + l));
        sum = hn::MulAdd(hn::IfThenElseZero(tied, x), lanes.Get(left + l), sum);
      });
      dots[e] = SumOf<T>(sum);
    }
  }
}

template <typename S>
constexpr AggregationKernels<S> kHalfTable = {Extremes, Divide};
template <typename T>
constexpr AggregationKernels<T> kTable = {Extremes, Divide, CountTies, SumTies, DotTies};

const PerStorageType<AggregationKernels>& Tables() {
  static constexpr std::tuple kTables = {kTable<double>, kTable<float>, kHalfTable<Float16>,
                                         kHalfTable<BFloat16>};
  return kTables;
}

}  // namespace
}  // namespace matlane::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace matlane::kernels::cpu {

HWY_EXPORT(Tables);

const PerStorageType<AggregationKernels>& AllAggregationKernels() {
  return HWY_DYNAMIC_DISPATCH(Tables)();
}

}  // namespace matlane::kernels::cpu
#endif
