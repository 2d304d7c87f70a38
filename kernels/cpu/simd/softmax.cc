#include "kernels/cpu/simd/softmax.h"

#include <cmath>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/softmax.cc"
#include "hwy/foreach_target.h"
// Must follow foreach_target.h, which compiles this file once per target.
#include "kernels/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace matlane::kernels::cpu::HWY_NAMESPACE {
namespace {

template <typename T>
constexpr T kMinusInfinity = -std::numeric_limits<T>::infinity();

// All ones in the first `count` lanes, for a count from 0 to a whole vector.
template <typename T>
HWY_INLINE auto FirstLanes(int64_t count) {
  return hn::FirstN(Tag<T>(), count);
}

// Sums the start of a long run in parts, by sum = add(i, sum) for each vector, and moves `i` past
// it. What is left before `end` is short enough for one chain, and is empty only if the run is.
template <typename T, typename Add>
HWY_INLINE Vec<T> SumLeadingParts(int64_t& i, int64_t end, Add add) {
  constexpr int64_t kPart = kLongestChain / 2 * kLanes<T>;
  Vec<T> sum = Splat<T>(0);
  while (HWY_UNLIKELY(end - i > kPart)) {
    Vec<T> part = Splat<T>(0);
    for (const int64_t stop = i + kPart; i < stop; i += kLanes<T>) part = add(i, part);
    sum = hn::Add(sum, part);
  }
  return sum;
}

// The last vector of a run spills into the next run, which overwrites it.
template <typename T>
void SoftmaxLongRuns(const int64_t* offsets, int64_t count, const T* x, T* y) {
  for (int64_t run = 0; run < count; ++run) {
    const int64_t begin = offsets[run] - offsets[0];
    const int64_t end = offsets[run + 1] - offsets[0];
    const int64_t last = end - (end - begin) % kLanes<T>;
    const Vec<T> rest =
        hn::IfThenElse(FirstLanes<T>(end - last), Load<T>(x + last), Splat(kMinusInfinity<T>));
    Vec<T> max = rest;
    for (int64_t i = begin; i < last; i += kLanes<T>) max = hn::Max(max, Load<T>(x + i));
    max = hn::MaxOfLanes(Tag<T>(), max);
    const Vec<T> rest_weights = ExpOfNonPositive<T>(hn::Sub(rest, max));
    const auto add = [&](int64_t i, Vec<T> sum) MATLANE_LAMBDA {
      const Vec<T> weights = ExpOfNonPositive<T>(hn::Sub(Load<T>(x + i), max));
      Store<T>(weights, y + i);
      return hn::Add(sum, weights);
    };
    int64_t next = begin;
    Vec<T> sum = hn::Add(rest_weights, SumLeadingParts<T>(next, last, add));
    for (; next < last; next += kLanes<T>) sum = add(next, sum);
    const Vec<T> scale = hn::Div(Splat<T>(1), hn::SumOfLanes(Tag<T>(), sum));
    for (int64_t i = begin; i < last; i += kLanes<T>) {
      Store<T>(hn::Mul(Load<T>(y + i), scale), y + i);
    }
    Store<T>(hn::Mul(rest_weights, scale), y + last);
  }
}

// Most sparse rows are shorter than a vector. So the costly exp runs over all runs as one array,
// and the passes around it load and store whole vectors: what spills over is overwritten in turn.
template <typename T>
void SoftmaxRuns(const int64_t* offsets, int64_t count, const T* x, T* temporary, T* y) {
  const Tag<T> d;
  const int64_t base = offsets[0];
  if (offsets[count] - base >= 12 * kLanes<T> * count) return SoftmaxLongRuns(offsets, count, x, y);
  for (int64_t run = 0; run < count; ++run) {
    const int64_t begin = offsets[run] - base;
    const int64_t end = offsets[run + 1] - base;
    const Vec<T> head = Load<T>(x + begin);
    if (end - begin <= kLanes<T>) {
      const Vec<T> max = hn::IfThenElse(FirstLanes<T>(end - begin), head, Splat(kMinusInfinity<T>));
      Store<T>(hn::Sub(head, hn::MaxOfLanes(d, max)), temporary + begin);
      continue;
    }
    Vec<T> max = hn::Max(head, Load<T>(x + end - kLanes<T>));
    for (int64_t i = begin + kLanes<T>; i + kLanes<T> < end; i += kLanes<T>) {
      max = hn::Max(max, Load<T>(x + i));
    }
    max = hn::MaxOfLanes(d, max);
    for (int64_t i = begin; i < end; i += kLanes<T>) {
      Store<T>(hn::Sub(Load<T>(x + i), max), temporary + i);
    }
  }
  for (int64_t i = 0, end = offsets[count] - base; i < end; i += kLanes<T>) {
    Store<T>(ExpOfNonPositive<T>(Load<T>(temporary + i)), temporary + i);
  }
  for (int64_t run = 0; run < count; ++run) {
    const int64_t begin = offsets[run] - base;
    const int64_t end = offsets[run + 1] - base;
    if (end - begin <= kLanes<T>) {
      const Vec<T> all = hn::IfThenElseZero(FirstLanes<T>(end - begin), Load<T>(temporary + begin));
      Store<T>(hn::Div(all, hn::SumOfLanes(d, all)), y + begin);
      continue;
    }
    const auto add = [temporary](int64_t i, Vec<T> sum)
                         MATLANE_LAMBDA { return hn::Add(sum, Load<T>(temporary + i)); };
    int64_t i = begin;
    Vec<T> sum = SumLeadingParts<T>(i, end, add);
    for (; i + kLanes<T> < end; i += kLanes<T>) sum = add(i, sum);
    sum = hn::Add(sum, hn::IfThenElseZero(FirstLanes<T>(end - i), Load<T>(temporary + i)));
    const Vec<T> scale = hn::Div(Splat<T>(1), hn::SumOfLanes(d, sum));
    for (i = begin; i < end; i += kLanes<T>)
      Store<T>(hn::Mul(Load<T>(temporary + i), scale), y + i);
  }
}

// weights = exp(x), with nothing subtracted. False if an element is so large that a sum of weights
// could overflow, or a share of one underflow. A NaN passes. `y` is requested meanwhile.
template <typename T>
HWY_INLINE bool ExpIfModerate(const T* x, int64_t count, T* weights, const T* y) {
  constexpr T kLargest = 38;
  const auto exponentiate = [&]<int kVectors>(int64_t i) MATLANE_LAMBDA {
    Vec<T> v[kVectors];
    auto large = FirstLanes<T>(0);
    MATLANE_UNROLL for (int j = 0; j < kVectors; ++j) {
      v[j] = Load<T>(x + i + j * kLanes<T>);
      if (kVectors == 1)
        v[j] = hn::IfThenElseZero(FirstLanes<T>(std::min(count - i, kLanes<T>)), v[j]);
      large = hn::Or(large, hn::Gt(hn::Abs(v[j]), Splat(kLargest)));
      if (j * sizeof(Vec<T>) % 64 == 0) __builtin_prefetch(y + i + j * kLanes<T>);
    }
    ExpInRange<T>(v);
    MATLANE_UNROLL for (int j = 0; j < kVectors; ++j) Store<T>(v[j], weights + i + j * kLanes<T>);
    return hn::AllFalse(Tag<T>(), large);
  };
  int64_t i = 0;
  for (; i + 4 * kLanes<T> <= count; i += 4 * kLanes<T>) {
    if (!exponentiate.template operator()<4>(i)) return false;
  }
  for (; i < count; i += kLanes<T>) {
    if (!exponentiate.template operator()<1>(i)) return false;
  }
  return true;
}

// y = each run of `weights` over its sum. A run of up to kVectors vectors takes no branch that
// depends on its length. Runs spill into those that follow, which overwrite that in turn.
template <int kVectors, typename T>
HWY_NOINLINE void DivideBySums(const int64_t* offsets, int64_t count, const T* weights, T* y) {
  using Bits = hwy::MakeUnsigned<T>;
  constexpr int64_t kTogether = 64;
  // Ones and then zeros, so that a stretch of it keeps the first so many lanes.
  Bits masks[2 * kVectors * kLanes<T>] = {};
  std::fill_n(masks, kVectors * kLanes<T>, ~Bits{0});
  const int64_t base = offsets[0];
  const int64_t last_begin = offsets[count] - base + kPadding - kVectors * kLanes<T>;
  const auto is_short = [&](int64_t begin, int64_t end) MATLANE_LAMBDA {
    return end - begin <= kVectors * kLanes<T> && begin <= last_begin;
  };
  const auto lanes_of = [&](int64_t run) MATLANE_LAMBDA {
    int64_t i = offsets[run] - base;
    const int64_t end = offsets[run + 1] - base;
    if (is_short(i, end)) {
      const auto kept = [&](int64_t l) MATLANE_LAMBDA {
        const auto mask = Load<Bits>(masks + kVectors * kLanes<T> - (end - i) + l);
        return hn::And(hn::BitCast(Tag<T>(), mask), Load<T>(weights + i + l));
      };
      Vec<T> sum = kept(0);
      MATLANE_UNROLL for (int v = 1; v < kVectors; ++v) sum = hn::Add(sum, kept(v * kLanes<T>));
      return sum;
    }
    const auto add = [weights](int64_t at, Vec<T> part)
                         MATLANE_LAMBDA { return hn::Add(part, Load<T>(weights + at)); };
    Vec<T> sum = SumLeadingParts<T>(i, end, add);
    for (; i + kLanes<T> < end; i += kLanes<T>) sum = add(i, sum);
    return hn::Add(sum, hn::IfThenElseZero(FirstLanes<T>(end - i), Load<T>(weights + i)));
  };
  // A lone entry is divided, and so gets exactly 1.
  const auto divide = [&](int64_t begin, int64_t end, T sum) MATLANE_LAMBDA {
    if (is_short(begin, end) && (kVectors <= 2 || end - begin != 1)) {
      MATLANE_UNROLL for (int64_t l = 0; l < kVectors * kLanes<T>; l += kLanes<T>) {
        const Vec<T> own = Load<T>(weights + begin + l);
        Store<T>(kVectors <= 2 ? hn::Div(own, Splat(sum)) : hn::Mul(own, Splat(1 / sum)),
                 y + begin + l);
      }
    } else if (end - begin <= kLanes<T>) {
      Store<T>(hn::Div(Load<T>(weights + begin), Splat(sum)), y + begin);
    } else {
      const Vec<T> scale = Splat(1 / sum);
      for (int64_t i = begin; i < end; i += kLanes<T>) {
        Store<T>(hn::Mul(Load<T>(weights + i), scale), y + i);
      }
    }
  };
  int64_t run = 0;
  while (run + 4 <= count) {
    const int64_t runs = std::min(kTogether, (count - run) / 4 * 4);
    T sums[kTogether];
    for (int64_t i = 0; i < runs; i += 4) {
      const int64_t at = run + i;
      const Vec<T> lanes[] = {lanes_of(at), lanes_of(at + 1), lanes_of(at + 2), lanes_of(at + 3)};
      StoreFourSums<T>(lanes, sums + i);
    }
    for (int64_t i = 0; i < runs; i += 4, run += 4) {
      // No load then waits for the address of a store.
      int64_t edges[5];
      MATLANE_UNROLL for (int j = 0; j <= 4; ++j) edges[j] = offsets[run + j] - base;
      MATLANE_UNROLL for (int j = 0; j < 4; ++j) divide(edges[j], edges[j + 1], sums[i + j]);
    }
  }
  for (; run < count; ++run) {
    divide(offsets[run] - base, offsets[run + 1] - base, SumOf<T>(lanes_of(run)));
  }
}

// A run's maximum is subtracted only to keep exp in range. Where it is so anyway, that pass, with
// its branches on each run's length, is left out.
template <typename T>
void SparseSoftmaxRuns(const int64_t* offsets, int64_t count, const T* x, T* temporary, T* y) {
  const int64_t entries = offsets[count] - offsets[0];
  if (!ExpIfModerate(x, entries, temporary, y)) return SoftmaxRuns(offsets, count, x, temporary, y);
  const auto divide = 8 * entries <= 5 * kLanes<T> * count   ? DivideBySums<1, T>
                      : 2 * entries <= 3 * kLanes<T> * count ? DivideBySums<2, T>
                      : 2 * entries <= 5 * kLanes<T> * count ? DivideBySums<3, T>
                                                             : DivideBySums<4, T>;
  divide(offsets, count, temporary, y);
}

// A few runs go through each pass together, so that no short one waits for its own logarithm. The
// last vector of a run spills into the next run, which overwrites it.
template <typename T>
void LogSoftmaxRuns(const int64_t* offsets, int64_t count, const T* x, T* y) {
  constexpr int64_t kTogether = 32;
  const int64_t base = offsets[0];
  T maxima[kTogether];
  T logs[kTogether];
  for (;; count -= kTogether, offsets += kTogether) {
    const int64_t runs = std::min(count, kTogether);
    for (int64_t run = 0; run < runs; ++run) {
      const int64_t begin = offsets[run] - base;
      const int64_t end = offsets[run + 1] - base;
      const int64_t last = end - (end - begin) % kLanes<T>;
      const Vec<T> rest =
          hn::IfThenElse(FirstLanes<T>(end - last), Load<T>(x + last), Splat(kMinusInfinity<T>));
      Vec<T> max = rest;
      for (int64_t i = begin; i < last; i += kLanes<T>) max = hn::Max(max, Load<T>(x + i));
      max = hn::MaxOfLanes(Tag<T>(), max);
      const auto add = [&](int64_t i, Vec<T> sum) MATLANE_LAMBDA {
        return hn::Add(sum, ExpOfNonPositive<T>(hn::Sub(Load<T>(x + i), max)));
      };
      int64_t next = begin;
      Vec<T> sum = ExpOfNonPositive<T>(hn::Sub(rest, max));
      sum = hn::Add(sum, SumLeadingParts<T>(next, last, add));
      for (; next < last; next += kLanes<T>) sum = add(next, sum);
      maxima[run] = hn::GetLane(max);
      logs[run] = SumOf<T>(sum);
    }
    for (int64_t run = 0; run < runs; ++run) logs[run] = std::log(logs[run]);
    for (int64_t run = 0; run < runs; ++run) {
      for (int64_t i = offsets[run] - base; i < offsets[run + 1] - base; i += kLanes<T>) {
        Store<T>(hn::Sub(hn::Sub(Load<T>(x + i), Splat(maxima[run])), Splat(logs[run])), y + i);
      }
    }
    if (runs == count) break;
  }
}

template <typename T>
void GradientRuns(const int64_t* offsets, int64_t count, const T* y, const T* g, T* dx) {
  for (int64_t run = 0; run < count; ++run) {
    const int64_t begin = offsets[run] - offsets[0];
    const int64_t end = offsets[run + 1] - offsets[0];
    const auto add = [y, g](int64_t i, Vec<T> dot)
                         MATLANE_LAMBDA { return hn::MulAdd(Load<T>(y + i), Load<T>(g + i), dot); };
    int64_t i = begin;
    Vec<T> dot = SumLeadingParts<T>(i, end, add);
    // Two chains, and dx is requested while only y and g are read.
    Vec<T> other = Splat<T>(0);
    for (; i + 2 * kLanes<T> < end; i += 2 * kLanes<T>) {
      __builtin_prefetch(dx + i);
      if (sizeof(Vec<T>) == 64) __builtin_prefetch(dx + i + kLanes<T>);
      dot = add(i, dot);
      other = add(i + kLanes<T>, other);
    }
    dot = hn::Add(dot, other);
    for (; i + kLanes<T> < end; i += kLanes<T>) dot = add(i, dot);
    const Vec<T> last = hn::Mul(Load<T>(y + i), Load<T>(g + i));
    dot = hn::SumOfLanes(Tag<T>(), hn::Add(dot, hn::IfThenElseZero(FirstLanes<T>(end - i), last)));
    for (i = begin; i < end; i += kLanes<T>) {
      Store<T>(hn::Mul(Load<T>(y + i), hn::Sub(Load<T>(g + i), dot)), dx + i);
    }
  }
}

template <typename T>
void WeighPanel(Panel panel, T scale, T* dots, OnlineSoftmax<T>& state, int64_t width,
                Rows<T> sums) {
  const Rows<T> scores = {dots, Panel::kMaxColumns};
  T corrections[Panel::kMaxRows];
  std::copy_n(state.highest, Panel::kMaxRows, corrections);
  for (int64_t i = 0; i < panel.rows; ++i) {
    const uint64_t mask = panel.MaskOf(i);
    if (mask == 0) continue;
    Vec<T> max = Splat(state.highest[i]);
    for (int64_t j = 0; j < panel.cols; j += kLanes<T>) {
      Vec<T> score = hn::Mul(Load<T>(scores[i] + j), Splat(scale));
      if (mask != Panel::FirstBits(Panel::kMaxColumns)) {
        const uint64_t bits = mask >> j;
        const auto kept = hn::LoadMaskBits(Tag<T>(), reinterpret_cast<const uint8_t*>(&bits));
        score = hn::IfThenElse(kept, score, Splat(kMinusInfinity<T>));
      }
      Store<T>(score, scores[i] + j);
      max = hn::Max(score, max);
    }
    state.highest[i] = hn::GetLane(hn::MaxOfLanes(Tag<T>(), max));
  }
  for (int64_t i = 0; i < panel.rows; i += kLanes<T>) {
    const Vec<T> fall = hn::Sub(Load<T>(corrections + i), Load<T>(state.highest + i));
    Store<T>(ExpOfNonPositive<T>(fall), corrections + i);
  }
  for (int64_t i = 0; i < panel.rows; ++i) {
    if (panel.MaskOf(i) == 0) {
      std::fill_n(scores[i], Panel::kMaxColumns, 0);
      continue;
    }
    const Vec<T> max = Splat(state.highest[i]);
    Vec<T> total = Splat<T>(0);
    for (int64_t j = 0; j < panel.cols; j += kLanes<T>) {
      const Vec<T> weight = ExpOfNonPositive<T>(hn::Sub(Load<T>(scores[i] + j), max));
      Store<T>(weight, scores[i] + j);
      total = hn::Add(total, weight);
    }
    // With no weight so far, the row's sums are 0 or NaN, and no factor changes them.
    const bool is_first = state.totals[i] == 0;
    state.totals[i] = state.totals[i] * corrections[i] + SumOf<T>(total);
    if (corrections[i] == 1 || is_first) continue;
    const Vec<T> correction = Splat(corrections[i]);
    T* const row = sums[i];
    ForEachVector<T>(width, [&](int64_t l, auto lanes) MATLANE_LAMBDA {
      lanes.Put(hn::Mul(lanes.Get(row + l), correction), row + l);
    });
  }
}

template <typename T>
T MaxOfPart(const T* x, int64_t count, T max_so_far) {
  Vec<T> max = Splat(max_so_far);
  ForEachVector<T>(count, [&](int64_t i, auto lanes) MATLANE_LAMBDA {
    max = hn::Max(max, lanes.Pad(lanes.Get(x + i), max));
  });
  return hn::GetLane(hn::MaxOfLanes(Tag<T>(), max));
}

template <typename T>
T ExpOfPart(const T* x, int64_t count, T max, T scale, T* y) {
  Vec<T> sum = Splat<T>(0);
  ForEachVector<T>(count, [&](int64_t i, auto lanes) MATLANE_LAMBDA {
    const Vec<T> v =
        hn::Mul(ExpOfNonPositive<T>(hn::Sub(lanes.Get(x + i), Splat(max))), Splat(scale));
    lanes.Put(v, y + i);
    sum = hn::Add(sum, lanes.Pad(v, Splat<T>(0)));
  });
  return SumOf<T>(sum);
}

template <typename T>
void ColumnMax(Rows<const T> x, int64_t rows, int64_t cols, T* max) {
  ForEachVector<T>(cols, [&](int64_t j, auto lanes) MATLANE_LAMBDA {
    Vec<T> v = Load<T>(max + j);
    for (int64_t i = 0; i < rows; ++i) v = hn::Max(v, lanes.Get(x[i] + j));
    Store<T>(v, max + j);
  });
}

template <typename T>
void ColumnSums(Rows<const T> x, int64_t rows, int64_t cols, const T* max, T* sums) {
  ForEachVector<T>(cols, [&](int64_t j, auto lanes) MATLANE_LAMBDA {
    Vec<T> sum = Splat<T>(0);
    for (int64_t i = 0; i < rows; ++i) {
      sum = hn::Add(sum, ExpOfNonPositive<T>(hn::Sub(lanes.Get(x[i] + j), Load<T>(max + j))));
    }
    Store<T>(hn::Add(Load<T>(sums + j), sum), sums + j);
  });
}

template <typename T>
void ColumnFinish(Rows<const T> x, int64_t rows, int64_t cols, const T* max, const T* sums,
                  Rows<T> y) {
  ForEachVector<T>(cols, [&](int64_t j, auto lanes) MATLANE_LAMBDA {
    const Vec<T> shift = Load<T>(max + j);
    const Vec<T> scale = hn::Div(Splat<T>(1), Load<T>(sums + j));
    for (int64_t i = 0; i < rows; ++i) {
      lanes.Put(hn::Mul(ExpOfNonPositive<T>(hn::Sub(lanes.Get(x[i] + j), shift)), scale), y[i] + j);
    }
  });
}

template <typename T>
void ColumnLogFinish(Rows<const T> x, int64_t rows, int64_t cols, const T* max, const T* logs,
                     Rows<T> y) {
  for (int64_t i = 0; i < rows; ++i) {
    ForEachVector<T>(cols, [&](int64_t j, auto lanes) MATLANE_LAMBDA {
      lanes.Put(hn::Sub(hn::Sub(lanes.Get(x[i] + j), Load<T>(max + j)), Load<T>(logs + j)),
                y[i] + j);
    });
  }
}

template <typename T>
void ColumnDots(Rows<const T> y, Rows<const T> g, int64_t rows, int64_t cols, T* dots) {
  ForEachVector<T>(cols, [&](int64_t j, auto lanes) MATLANE_LAMBDA {
    Vec<T> dot = Splat<T>(0);
    for (int64_t i = 0; i < rows; ++i)
      dot = hn::MulAdd(lanes.Get(y[i] + j), lanes.Get(g[i] + j), dot);
    Store<T>(hn::Add(Load<T>(dots + j), dot), dots + j);
  });
}

template <typename T>
void ColumnGradient(Rows<const T> y, Rows<const T> g, int64_t rows, int64_t cols, const T* dots,
                    Rows<T> dx) {
  ForEachVector<T>(cols, [&](int64_t j, auto lanes) MATLANE_LAMBDA {
    const Vec<T> dot = Load<T>(dots + j);
    for (int64_t i = 0; i < rows; ++i) {
      lanes.Put(hn::Mul(lanes.Get(y[i] + j), hn::Sub(lanes.Get(g[i] + j), dot)), dx[i] + j);
    }
  });
}

template <typename T>
constexpr SoftmaxKernels<T> kTable = {
    SoftmaxRuns<T>,     SparseSoftmaxRuns<T>, LogSoftmaxRuns<T>, GradientRuns<T>, WeighPanel<T>,
    MaxOfPart<T>,       ExpOfPart<T>,         ColumnMax<T>,      ColumnSums<T>,   ColumnFinish<T>,
    ColumnLogFinish<T>, ColumnDots<T>,        ColumnGradient<T>};

const PerArithmeticType<SoftmaxKernels>& Tables() {
  static constexpr std::tuple kTables = {kTable<double>, kTable<float>};
  return kTables;
}

}  // namespace
}  // namespace matlane::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace matlane::kernels::cpu {

HWY_EXPORT(Tables);

const PerArithmeticType<SoftmaxKernels>& AllSoftmaxKernels() {
  return HWY_DYNAMIC_DISPATCH(Tables)();
}

}  // namespace matlane::kernels::cpu
#endif
