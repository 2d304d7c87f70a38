#include "kernels/cpu/simd/sampled_dots.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/sampled_dots.cc"
#include "hwy/foreach_target.h"
// Must follow foreach_target.h, which compiles this file once per target.
#include "kernels/cpu/simd/strips-inl.h"

HWY_BEFORE_NAMESPACE();
namespace matlane::kernels::cpu::HWY_NAMESPACE {
namespace {

// The most vectors of a row of a that stay in registers.
constexpr int kHeld = kHasAvx2 ? 8 : 2;

// dots[i] = dot(left[i], right[i]) for rows of more than kHeld vectors. With kShared, all of `left`
// are one row. With kPrefetch, the rows `ahead` are requested meanwhile.
template <bool kShared, bool kPrefetch, typename S, typename T>
HWY_INLINE void FourWideDots(const S* const (&left)[4], const S* const (&right)[4],
                             const S* const (&ahead)[4], int64_t width, Vec<T> new_lanes, T* dots) {
  const int64_t last = width - kLanes<T>;
  Vec<T> sums[2][4];
  MATLANE_UNROLL for (int i = 0; i < 4; ++i) sums[0][i] = sums[1][i] = Splat<T>(0);
  const auto add = [&](int64_t l, Vec<T>(&to)[4]) MATLANE_LAMBDA {
    MATLANE_UNROLL for (int i = 0; i < 4; ++i) {
      to[i] = hn::MulAdd(Load<T>(left[kShared ? 0 : i] + l), Load<T>(right[i] + l), to[i]);
    }
  };
  const auto prefetch = [&](int64_t l) MATLANE_LAMBDA {
    MATLANE_UNROLL for (int i = 0; kPrefetch && i < 4; ++i) __builtin_prefetch(ahead[i] + l);
  };
  int64_t l = 0;
  for (; l + kLanes<T> < last; l += 2 * kLanes<T>) {
    prefetch(l);
    if (2 * kLanes<T> * sizeof(S) > 64) prefetch(l + kLanes<T>);
    add(l, sums[0]);
    add(l + kLanes<T>, sums[1]);
  }
  prefetch(l);
  prefetch(width - 1);
  if (l < last) add(l, sums[0]);
  MATLANE_UNROLL for (int i = 0; i < 4; ++i) {
    const Vec<T> x = hn::And(new_lanes, Load<T>(left[kShared ? 0 : i] + last));
    const Vec<T> y = hn::And(new_lanes, Load<T>(right[i] + last));
    sums[0][i] = hn::Add(sums[0][i], hn::MulAdd(x, y, sums[1][i]));
  }
  StoreFourSums<T>(sums[0], dots);
}

template <bool kPrefetch, typename S, typename T>
HWY_NOINLINE void DotsOfLongRows(RowBatch batch, Rows<const S> a, Rows<const S> b, int64_t width,
                                 T* dots) {
  const Vec<T> new_lanes = NewLanesOfLast<T>(width);
  for (int64_t row = 0; row < batch.rows; ++row) {
    const S* const left[4] = {a[row]};
    // A row's last dots spill into the next row's, which overwrites them.
    for (int64_t e = batch.Begin(row), end = batch.Begin(row + 1); e < end; e += 4) {
      const S* right[4];
      const S* ahead[4];
      MATLANE_UNROLL for (int i = 0; i < 4; ++i) {
        right[i] = b[batch.columns[e + i]];
        ahead[i] = b[batch.columns[e + i + (batch.lookahead >> 1)]];
      }
      FourWideDots<true, kPrefetch>(left, right, ahead, width, new_lanes, dots + e);
    }
  }
}

// Takes entries four at a time whichever rows they are in, so that no branch depends on a row's
// length. It also serves rows that are narrower than a vector.
template <typename S, typename T>
HWY_NOINLINE void DotsOfShortRows(RowBatch batch, Rows<const S> a, Rows<const S> b, int64_t width,
                                  T* dots) {
  const int64_t entries = batch.entries();
  // The row that starts at each entry, or 0: the running maximum is each entry's row.
  int16_t starts[RowBatch::kCapacity + 1];
  std::fill_n(starts, entries, 0);
  for (int64_t row = 0; row < batch.rows; ++row) starts[batch.Begin(row)] = row;

  const Vec<T> new_lanes = NewLanesOfLast<T>(width);
  int64_t row = 0;
  for (int64_t first = 0; first < entries; first += 4) {
    const S* left[4];
    const S* right[4];
    const S* ahead[4];
    MATLANE_UNROLL for (int i = 0; i < 4; ++i) {
      const int64_t e = std::min(first + i, entries - 1);
      row = std::max<int64_t>(row, starts[e]);
      left[i] = a[row];
      right[i] = b[batch.columns[e]];
      ahead[i] = b[batch.columns[e + (batch.lookahead >> 1)]];
    }
    if (width < kLanes<T>) {
      Vec<T> products[4];
      MATLANE_UNROLL for (int i = 0; i < 4; ++i) {
        if (batch.lookahead > 0) __builtin_prefetch(ahead[i]);
        products[i] = hn::Mul(LoadFirst<T>(left[i], width), LoadFirst<T>(right[i], width));
      }
      StoreFourSums<T>(products, dots + first);
    } else if (batch.lookahead > 0) {
      FourWideDots<false, true>(left, right, ahead, width, new_lanes, dots + first);
    } else {
      FourWideDots<false, false>(left, right, ahead, width, new_lanes, dots + first);
    }
  }
}

// For a width of kVectors vectors, with the row of a held in registers.
template <int kVectors, typename S, typename T>
HWY_NOINLINE void DotsOfNarrowRows(RowBatch batch, Rows<const S> a, Rows<const S> b, int64_t width,
                                   T* dots) {
  const int64_t last = width - kLanes<T>;
  const Vec<T> new_lanes = NewLanesOfLast<T>(width);
  const StripPrefetcher<T, kVectors, S> prefetch(b, last);
  const auto load = [&](const S* row, int v) MATLANE_LAMBDA {
    return v == kVectors - 1 ? hn::And(new_lanes, Load<T>(row + last))
                             : Load<T>(row + v * kLanes<T>);
  };
  for (int64_t row = 0; row < batch.rows; ++row) {
    int64_t e = batch.Begin(row);
    const int64_t end = batch.Begin(row + 1);
    if (e == end) continue;
    Vec<T> left[kVectors];
    MATLANE_UNROLL for (int v = 0; v < kVectors; ++v) left[v] = load(a[row], v);
    for (; e < end; e += 4) {
      if (batch.lookahead > 0) {
        MATLANE_UNROLL for (int j = 0; j < 4; ++j) {
          prefetch(b[batch.columns[e + j + batch.lookahead]]);
        }
      }
      Vec<T> sums[4];
      const S* right[4];
      MATLANE_UNROLL for (int j = 0; j < 4; ++j) {
        right[j] = b[batch.columns[e + j]];
        sums[j] = hn::Mul(left[0], load(right[j], 0));
      }
      MATLANE_UNROLL for (int v = 1; v < kVectors; ++v) {
        MATLANE_UNROLL for (int j = 0; j < 4; ++j) {
          sums[j] = hn::MulAdd(left[v], load(right[j], v), sums[j]);
        }
      }
      StoreFourSums<T>(sums, dots + e);
    }
  }
}

template <typename S, typename T>
void DotsOfBatch(RowBatch batch, Rows<const S> a, Rows<const S> b, int64_t width, T* dots) {
  if (width == 0) return std::fill(dots, dots + batch.entries(), 0);
  const int64_t vectors = (width + kLanes<T> - 1) / kLanes<T>;
  if (width >= kLanes<T> && vectors <= kHeld) {
    return WithConstant<kHeld>(vectors, [&]<int kVectors>() MATLANE_LAMBDA {
      DotsOfNarrowRows<kVectors>(batch, a, b, width, dots);
    });
  }
  // From this mean length, sharing the loads of a row outweighs the dots that spill past its end.
  constexpr int64_t kLongRow = 3;
  const auto run = width < kLanes<T> || batch.entries() < kLongRow * batch.rows
                       ? DotsOfShortRows<S, T>
                   : batch.lookahead > 0 ? DotsOfLongRows<true, S, T>
                                         : DotsOfLongRows<false, S, T>;
  run(batch, a, b, width, dots);
}

template <typename S>
constexpr SampledDotKernels<S> kTable = {DotsOfBatch};

const PerStorageType<SampledDotKernels>& Tables() {
  static constexpr std::tuple kTables = {kTable<double>, kTable<float>, kTable<Float16>,
                                         kTable<BFloat16>};
  return kTables;
}

}  // namespace
}  // namespace matlane::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace matlane::kernels::cpu {

HWY_EXPORT(Tables);

const PerStorageType<SampledDotKernels>& AllSampledDotKernels() {
  return HWY_DYNAMIC_DISPATCH(Tables)();
}

}  // namespace matlane::kernels::cpu
#endif
