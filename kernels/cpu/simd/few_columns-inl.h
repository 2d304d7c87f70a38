// Weighted sums of rows that are narrower than a vector. Included once per target.

#if defined(MATLANE_KERNELS_CPU_SIMD_FEW_COLUMNS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef MATLANE_KERNELS_CPU_SIMD_FEW_COLUMNS_INL_H_
#undef MATLANE_KERNELS_CPU_SIMD_FEW_COLUMNS_INL_H_
#else
#define MATLANE_KERNELS_CPU_SIMD_FEW_COLUMNS_INL_H_
#endif

#include "kernels/cpu/simd/sparse_rows.h"
#include "kernels/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace matlane::kernels::cpu::HWY_NAMESPACE {

// terms[e] = weights[e] * x[columns[e]]. Each element is loaded by itself, since on most processors
// that is faster than a gather instruction.
template <typename T>
HWY_INLINE void MultiplyGathered(const int32_t* columns, const T* weights, int64_t count,
                                 const T* x, T* terms) {
  constexpr int64_t kStep = 4;
  int64_t e = 0;
  _Pragma("GCC unroll 2") for (; e + kStep <= count; e += kStep) {
    // NOLINTNEXTLINE(modernize-use-using): in an alias, GCC ignores the attribute.
    typedef T Vector __attribute__((vector_size(kStep * sizeof(T))));
    const int32_t* const ids = columns + e;
    Vector products;
    std::memcpy(&products, weights + e, sizeof(products));
    products *= Vector{x[ids[0]], x[ids[1]], x[ids[2]], x[ids[3]]};
    std::memcpy(terms + e, &products, sizeof(products));
  }
  for (; e < count; ++e) terms[e] = weights[e] * x[columns[e]];
}

// The lanes add up to the sum of `count` padded terms.
template <typename T>
HWY_INLINE Vec<T> SumTerms(const T* terms, int64_t count) {
  Vec<T> sum = Splat<T>(0);
  for (; count > kLanes<T>; count -= kLanes<T>, terms += kLanes<T>) {
    sum = hn::Add(sum, Load<T>(terms));
  }
  return hn::Add(sum, hn::IfThenElseZero(hn::FirstN(Tag<T>(), count), Load<T>(terms)));
}

// For one contiguous column. The products are taken across row ends, and then summed row by row, so
// rows of up to a vector take no branch that depends on their length.
template <typename T>
HWY_NOINLINE void SumOneColumn(RowBatch batch, const T* weights, const T* x, Rows<T> y) {
  constexpr int64_t kTerms = kLongestChain;
  HWY_ALIGN T terms[kTerms + kPadding] = {};
  const int64_t* const offsets = batch.offsets;
  for (int64_t row = 0; row < batch.rows;) {
    const int64_t first = batch.Begin(row);
    const int64_t* const limit = offsets + std::min(batch.rows, row + kTerms) + 1;
    const int64_t end = std::upper_bound(offsets + row, limit, offsets[row] + kTerms) - offsets - 1;
    if (end == row) {
      T sum = 0;
      for (int64_t e = first, stop = batch.Begin(row + 1); e < stop; e += kTerms) {
        const int64_t count = std::min(kTerms, stop - e);
        MultiplyGathered(batch.columns + e, weights + e, count, x, terms);
        sum += SumOf<T>(SumTerms(terms, count));
      }
      *y[row++] = sum;
      continue;
    }
    MultiplyGathered(batch.columns + first, weights + first, batch.Begin(end) - first, x, terms);
    const int64_t base = offsets[row];
    const auto sum_of = [&](int64_t i) MATLANE_LAMBDA {
      return SumTerms(terms + (offsets[i] - base), offsets[i + 1] - offsets[i]);
    };
    for (; y.stride == 1 && row + 4 <= end; row += 4) {
      const Vec<T> sums[] = {sum_of(row), sum_of(row + 1), sum_of(row + 2), sum_of(row + 3)};
      StoreFourSums<T>(sums, y[row]);
    }
    for (; row < end; ++row) *y[row] = SumOf<T>(sum_of(row));
  }
}

// With a vector of D for each entry. load(column) gives it, with anything in the lanes past
// `width`.
template <bool kPrefetch, typename D, typename S, typename T, typename LoadRow>
HWY_INLINE void SumShortVectors(D d, RowBatch batch, const T* weights, Rows<const S> b,
                                int64_t width, LoadRow load, Rows<T> y) {
  constexpr int64_t kSize = hn::MaxLanes(D());
  const int32_t* const columns = batch.columns;
  const auto add = [&](int64_t e, hn::Vec<D> sum) MATLANE_LAMBDA {
    if constexpr (kPrefetch) __builtin_prefetch(b[columns[e + RowBatch::kLookahead]]);
    return hn::MulAdd(hn::Set(d, weights[e]), load(columns[e]), sum);
  };
  // What such a row's vector spills into the next rows, they overwrite.
  const int64_t spilling = y.stride == width ? batch.rows - (kSize - 1) / width : 0;
  const int64_t base = batch.offsets[0];
  for (int64_t row = 0, e = 0; row < batch.rows; ++row) {
    const int64_t end = batch.offsets[row + 1] - base;
    hn::Vec<D> total = hn::Zero(d);
    while (end - e >= RowBatch::kLongRow) {
      hn::Vec<D> sums[] = {hn::Zero(d), hn::Zero(d), hn::Zero(d), hn::Zero(d)};
      for (const int64_t stop = std::min(end, e + kLongestChain); e + 4 <= stop; e += 4) {
        MATLANE_UNROLL for (int i = 0; i < 4; ++i) sums[i] = add(e + i, sums[i]);
      }
      total = hn::Add(total, hn::Add(hn::Add(sums[0], sums[1]), hn::Add(sums[2], sums[3])));
    }
    for (; e < end; ++e) total = add(e, total);
    if (HWY_LIKELY(row < spilling)) {
      hn::StoreU(total, d, y[row]);
    } else {
      T lanes[kSize];
      hn::StoreU(total, d, lanes);
      std::copy_n(lanes, width, y[row]);
    }
  }
}

// The same with no branch that depends on a row's length, which for a short row is mispredicted and
// costs more than its entries. A running sum starts anew at each row's first entry, and is stored
// after every entry. Two such sums go through a half of the entries each, so that neither waits.
template <typename D, typename T, typename LoadRow>
HWY_INLINE void ScanShortRows(D d, RowBatch batch, const T* weights, int64_t width, LoadRow load,
                              Rows<T> y) {
  using Bits = hwy::MakeUnsigned<T>;
  constexpr int64_t kSize = hn::MaxLanes(D());
  constexpr int64_t kEntries = 256;
  // After them comes the sum of an empty row.
  HWY_ALIGN T sums[(kEntries + 1) * kSize];
  hn::StoreU(hn::Zero(d), d, sums + kEntries * kSize);
  Bits continues[kEntries + 1];
  const int64_t* const offsets = batch.offsets;
  const int64_t spilling = y.stride == width ? batch.rows - (kSize - 1) / width : 0;
  for (int64_t first = 0, end = 0; first < batch.rows; first = end) {
    const int64_t base = offsets[first];
    std::fill_n(continues, kEntries, ~Bits{0});
    for (; end < batch.rows && offsets[end + 1] - base <= kEntries; ++end) {
      continues[offsets[end] - base] = 0;
    }
    const int32_t* const columns = batch.columns + batch.Begin(first);
    const T* const factors = weights + batch.Begin(first);
    if (end == first) {
      const RowBatch row = {1, offsets + end++, columns};
      SumShortVectors<false>(d, row, factors, Rows<const T>(), width, load, y.From(first));
      continue;
    }
    const auto step = [&](int64_t e, hn::Vec<D>& sum) MATLANE_LAMBDA {
      const auto kept = hn::BitCast(d, hn::Set(hn::RebindToUnsigned<D>(), continues[e]));
      sum = hn::Add(hn::And(sum, kept), hn::Mul(hn::Set(d, factors[e]), load(columns[e])));
      hn::StoreU(sum, d, sums + e * kSize);
    };
    const int64_t middle = offsets[(first + end) / 2] - base;
    const int64_t count = offsets[end] - base;
    const int64_t paired = std::min(middle, count - middle);
    hn::Vec<D> lower = hn::Zero(d);
    hn::Vec<D> upper = hn::Zero(d);
    for (int64_t e = 0; e < paired; ++e) {
      step(e, lower);
      step(middle + e, upper);
    }
    for (int64_t e = paired; e < middle; ++e) step(e, lower);
    for (int64_t e = middle + paired; e < count; ++e) step(e, upper);
    for (int64_t row = first; row < end; ++row) {
      const int64_t last = offsets[row + 1] - base - 1;
      const int64_t empty = -static_cast<int64_t>(offsets[row + 1] == offsets[row]);
      const T* const sum = sums + ((last & ~empty) | (kEntries & empty)) * kSize;
      if (HWY_LIKELY(row < spilling)) {
        hn::StoreU(hn::LoadU(d, sum), d, y[row]);
      } else {
        std::copy_n(sum, width, y[row]);
      }
    }
  }
}

// Loads whole vectors, which run on into the next rows of b, but for its last rows.
template <size_t kMostLanes, typename T>
HWY_NOINLINE void SumOverlappingRows(RowBatch batch, const T* weights, Rows<const T> b,
                                     int64_t width, Rows<T> y) {
  using D = hn::CappedTag<T, kMostLanes>;
  constexpr int64_t kSize = hn::MaxLanes(D());
  const int64_t followed =
      b.stride > 0 ? batch.dense_rows - (kSize - width + b.stride - 1) / b.stride : 0;
  const auto load = [&](int64_t column) MATLANE_LAMBDA {
    if (HWY_LIKELY(column < followed)) return hn::LoadU(D(), b[column]);
    T lanes[kSize] = {};
    MATLANE_UNROLL for (int l = 0; l < kSize; ++l) {
      if (l < width) lanes[l] = b[column][l];
    }
    return hn::LoadU(D(), lanes);
  };
  constexpr int64_t kShortRow = 10;
  if (batch.entries() < kShortRow * batch.rows)
    return ScanShortRows(D(), batch, weights, width, load, y);
  if (batch.prefetch) return SumShortVectors<true>(D(), batch, weights, b, width, load, y);
  SumShortVectors<false>(D(), batch, weights, b, width, load, y);
}

// Sets y, for a width of 1 or below a vector.
template <typename S, typename T>
HWY_NOINLINE void SumFewColumns(RowBatch batch, const T* weights, Rows<const S> b, int64_t width,
                                Rows<T> y) {
  if (width == 0) return;
  if constexpr (std::is_same_v<S, T>) {
    constexpr size_t kQuarter = 16 / sizeof(T);
    if (width == 1 && b.stride == 1) return SumOneColumn(batch, weights, b.data, y);
    if (width <= int64_t{kQuarter})
      return SumOverlappingRows<kQuarter>(batch, weights, b, width, y);
    if (width <= int64_t{2 * kQuarter}) {
      return SumOverlappingRows<2 * kQuarter>(batch, weights, b, width, y);
    }
    SumOverlappingRows<4 * kQuarter>(batch, weights, b, width, y);
  } else {
    const auto load = [&](int64_t column) MATLANE_LAMBDA {
      return kLanes<T> == 1 ? Load<T>(b[column]) : LoadFirst<T>(b[column], width);
    };
    SumShortVectors<false>(Tag<T>(), batch, weights, b, width, load, y);
  }
}

}  // namespace matlane::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
