// Weighted sums of rows that fit one vector. Included once per target.

#if defined(MATLANE_KERNELS_CPU_SIMD_FEW_COLUMNS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef MATLANE_KERNELS_CPU_SIMD_FEW_COLUMNS_INL_H_
#undef MATLANE_KERNELS_CPU_SIMD_FEW_COLUMNS_INL_H_
#else
#define MATLANE_KERNELS_CPU_SIMD_FEW_COLUMNS_INL_H_
#endif

#include <bit>
#include <utility>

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
    // Loads are what limits this loop, so each takes two ids.
    static_assert(std::endian::native == std::endian::little);
    uint64_t low;
    uint64_t high;
    std::memcpy(&low, columns + e, sizeof(low));
    std::memcpy(&high, columns + e + 2, sizeof(high));
    Vector products;
    std::memcpy(&products, weights + e, sizeof(products));
    products *= Vector{x[low & UINT32_MAX], x[low >> 32], x[high & UINT32_MAX], x[high >> 32]};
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

// Whether a vector's worth of one row's ids are consecutive. They rise strictly.
template <typename T>
HWY_INLINE bool IsRun(const int32_t* ids) {
  return ids[kLanes<T> - 1] - ids[0] == kLanes<T> - 1;
}

// By a sample, since either kernel gives a right result.
template <typename T>
HWY_INLINE bool IsMostlyRuns(RowBatch batch) {
  constexpr int64_t kSamples = 16;
  constexpr int64_t kFewestVectorsWithBreaks = 6;
  if (kLanes<T> == 1 || batch.entries() < 3 * kLanes<T> / 2 * batch.rows) return false;
  int64_t runs = 0;
  for (int64_t i = 0; i < kSamples; ++i) {
    const int64_t row = i * batch.rows / kSamples;
    const int32_t* const ids = batch.columns + batch.Begin(row);
    const int64_t length = batch.offsets[row + 1] - batch.offsets[row];
    const int64_t vectors = length / kLanes<T>;
    // A break costs a short row more than its runs save.
    const bool is_run = vectors >= kFewestVectorsWithBreaks
                            ? IsRun<T>(ids + (2 * i + 1) * vectors / (2 * kSamples) * kLanes<T>)
                            : vectors > 0 && ids[length - 1] - ids[0] == length - 1;
    runs += is_run ? 1 : 0;
  }
  return 4 * runs >= 3 * kSamples;
}

// The lanes add up to the sum of up to kLongestChain of one row's terms. Where ids are consecutive,
// x is read by vectors, and if all are, only two ids are read.
template <typename T>
HWY_INLINE Vec<T> SumOverRuns(const int32_t* ids, const T* weights, int64_t count, const T* x,
                              T* terms) {
  constexpr int64_t kSize = kLanes<T>;
  Vec<T> sum = Splat<T>(0);
  int64_t e = 0;
  int64_t gathered = 0;
  const auto add = [&](const T* from, Vec<T> to) MATLANE_LAMBDA {
    return hn::MulAdd(Load<T>(weights + e), Load<T>(from), to);
  };
  if (count >= kSize && ids[count - 1] - ids[0] == count - 1) {
    const T* const run = x + ids[0];
    Vec<T> other = Splat<T>(0);
    for (; e + kSize < count; e += kSize) sum = std::exchange(other, add(run + e, sum));
    sum = hn::Add(sum, other);
  } else {
    for (; e + kSize < count; e += kSize) {
      if (IsRun<T>(ids + e)) {
        sum = add(x + ids[e], sum);
      } else {
        MultiplyGathered(ids + e, weights + e, kSize, x, terms + gathered);
        gathered += kSize;
      }
    }
  }
  // The last vector overlaps the one before it.
  if (const int64_t last = count - kSize; last >= 0 && IsRun<T>(ids + last)) {
    const Vec<T> products = hn::Mul(Load<T>(weights + last), Load<T>(x + ids[last]));
    sum = hn::Add(sum, hn::IfThenZeroElse(hn::FirstN(Tag<T>(), e - last), products));
  } else {
    MultiplyGathered(ids + e, weights + e, count - e, x, terms + gathered);
    gathered += count - e;
  }
  return gathered == 0 ? sum : hn::Add(sum, SumTerms(terms, gathered));
}

// For one contiguous column, and rows such as those of windows and block masks.
template <typename T>
HWY_NOINLINE void SumOneColumnByRuns(RowBatch batch, const T* weights, const T* x, Rows<T> y) {
  HWY_ALIGN T terms[kLongestChain + kPadding] = {};
  for (int64_t row = 0; row < batch.rows; ++row) {
    Vec<T> sum = Splat<T>(0);
    for (int64_t e = batch.Begin(row), end = batch.Begin(row + 1); e < end; e += kLongestChain) {
      const int64_t count = std::min(kLongestChain, end - e);
      sum = hn::Add(sum, SumOverRuns(batch.columns + e, weights + e, count, x, terms));
    }
    *y[row] = SumOf<T>(sum);
  }
}

// A batch's terms, with a vector of D for each. The lanes past `width` may hold anything.
template <typename D, typename S, typename T>
class ShortTerms {
 public:
  static constexpr int64_t kSize = hn::MaxLanes(D());

  HWY_INLINE ShortTerms(const RowBatch& batch, const T* weights, Rows<const S> b, int64_t width)
      : columns_(batch.columns),
        ahead_(batch.columns + batch.lookahead),
        weights_(weights),
        b_(b),
        width_(width),
        followed_(b.stride > 0 ? batch.dense_rows - (kSize - width + b.stride - 1) / b.stride : 0) {
  }

  // Whether an entry may load a whole vector, which runs on into the next rows of b. If so, those
  // before it in its row may too.
  HWY_INLINE bool IsFollowed(int64_t e) const { return columns_[e] < followed_; }

  // For an entry that is followed.
  template <bool kPrefetch>
  HWY_INLINE hn::Vec<D> Add(int64_t e, hn::Vec<D> sum) const {
    if constexpr (kPrefetch) __builtin_prefetch(b_[ahead_[e]]);
    return hn::MulAdd(hn::Set(D(), weights_[e]), LoadRow(b_[columns_[e]]), sum);
  }

  HWY_INLINE hn::Vec<D> Term(int64_t e) const {
    const hn::Vec<D> weight = hn::Set(D(), weights_[e]);
    if (HWY_LIKELY(IsFollowed(e))) return hn::Mul(weight, LoadRow(b_[columns_[e]]));
    S lanes[kSize] = {};
    MATLANE_UNROLL for (int l = 0; l < kSize; ++l) {
      if (l < width_) lanes[l] = b_[columns_[e]][l];
    }
    return hn::Mul(weight, LoadRow(lanes));
  }

  // For any row.
  template <bool kPrefetch>
  HWY_INLINE hn::Vec<D> Sum(int64_t e, int64_t end) const {
    hn::Vec<D> total = hn::Zero(D());
    while (HWY_UNLIKELY(e < end && !IsFollowed(end - 1))) {
      total = hn::Add(total, SumOfLast(e, end));
    }
    while (end - e >= kShortestUnrolled) {
      hn::Vec<D> sums[] = {hn::Zero(D()), hn::Zero(D()), hn::Zero(D()), hn::Zero(D())};
      for (const int64_t stop = std::min(end, e + kLongestChain) - 3; e < stop; e += 4) {
        MATLANE_UNROLL for (int i = 0; i < 4; ++i) sums[i] = Add<kPrefetch>(e + i, sums[i]);
      }
      total = hn::Add(total, hn::Add(hn::Add(sums[0], sums[1]), hn::Add(sums[2], sums[3])));
    }
    for (; e < end; ++e) total = Add<kPrefetch>(e, total);
    return total;
  }

 private:
  static constexpr int64_t kShortestUnrolled = 12;

  static HWY_INLINE hn::Vec<D> LoadRow(const S* row) {
    if constexpr (std::is_same_v<S, T>) {
      return hn::LoadU(D(), row);
    } else {
      return Load<T>(row);
    }
  }

  // Takes up to kLongestChain entries that are not followed off a row's end.
  HWY_INLINE hn::Vec<D> SumOfLast(int64_t begin, int64_t& end) const {
    hn::Vec<D> sum = hn::Zero(D());
    for (begin = std::max(begin, end - kLongestChain); begin < end && !IsFollowed(end - 1); --end) {
      sum = hn::Add(sum, Term(end - 1));
    }
    return sum;
  }

  const int32_t* columns_;
  const int32_t* ahead_;
  const T* weights_;
  Rows<const S> b_;
  int64_t width_;
  int64_t followed_;
};

// Sets the rows of y to sum_of(row) in order, so that each overwrites what spilled from the last.
// So many later rows are yet to be set.
template <typename D, typename T, typename SumOfRow>
HWY_INLINE void StoreShortRows(int64_t rows, int64_t later_rows, int64_t width, Rows<T> y,
                               SumOfRow sum_of) {
  constexpr int64_t kSize = hn::MaxLanes(D());
  const int64_t spilling = y.stride == width ? rows + later_rows - (kSize - 1) / width : 0;
  for (int64_t row = 0; row < rows; ++row) {
    const hn::Vec<D> sum = sum_of(row);
    if (HWY_LIKELY(row < spilling)) {
      hn::StoreU(sum, D(), y[row]);
    } else {
      T lanes[kSize];
      hn::StoreU(sum, D(), lanes);
      std::copy_n(lanes, width, y[row]);
    }
  }
}

// With no branch that depends on a row's length, which for a short row is mispredicted and costs
// more than its entries. A running sum starts anew at each row's first entry, and is stored after
// every entry. Two such sums go through a half of the entries each, so that neither waits.
template <typename D, typename S, typename T>
HWY_NOINLINE void ScanShortRows(RowBatch batch, const T* weights, Rows<const S> b, int64_t width,
                                Rows<T> y) {
  using Bits = hwy::MakeUnsigned<T>;
  constexpr int64_t kSize = hn::MaxLanes(D());
  constexpr int64_t kEntries = 512;
  const D d;
  // After them comes the sum of an empty row.
  HWY_ALIGN T sums[(kEntries + 1) * kSize];
  hn::StoreU(hn::Zero(d), d, sums + kEntries * kSize);
  Bits continues[kEntries + 1];
  const int64_t* const offsets = batch.offsets;
  for (int64_t first = 0, end = 0; first < batch.rows; first = end) {
    const int64_t base = offsets[first];
    std::fill_n(continues, kEntries, ~Bits{0});
    for (; end + 4 <= batch.rows && offsets[end + 4] - base <= kEntries; end += 4) {
      // No load then waits for the address of a store.
      const int64_t starts[] = {offsets[end], offsets[end + 1], offsets[end + 2], offsets[end + 3]};
      MATLANE_UNROLL for (const int64_t start : starts) continues[start - base] = 0;
    }
    for (; end < batch.rows && offsets[end + 1] - base <= kEntries; ++end) {
      continues[offsets[end] - base] = 0;
    }
    RowBatch part = batch;
    part.columns += batch.Begin(first);
    const ShortTerms<D, S, T> terms(part, weights + batch.Begin(first), b, width);
    if (end == first) {
      const auto sum = terms.template Sum<false>(0, offsets[++end] - base);
      StoreShortRows<D>(1, 0, width, y.From(first), [sum](int64_t) MATLANE_LAMBDA { return sum; });
      continue;
    }
    const auto step = [&](int64_t e, hn::Vec<D>& sum) MATLANE_LAMBDA {
      const auto kept = hn::BitCast(d, hn::Set(hn::RebindToUnsigned<D>(), continues[e]));
      sum = hn::Add(hn::And(sum, kept), terms.Term(e));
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
    const auto sum_of = [&, own = offsets + first](int64_t row) MATLANE_LAMBDA {
      const int64_t last = own[row + 1] - base - 1;
      const int64_t empty = -static_cast<int64_t>(own[row + 1] == own[row]);
      return hn::LoadU(d, sums + ((last & ~empty) | (kEntries & empty)) * kSize);
    };
    StoreShortRows<D>(end - first, batch.rows - end, width, y.From(first), sum_of);
  }
}

template <typename D, bool kPrefetch, typename S, typename T>
HWY_NOINLINE void SumRowByRow(RowBatch batch, const T* weights, Rows<const S> b, int64_t width,
                              Rows<T> y) {
  const ShortTerms<D, S, T> terms(batch, weights, b, width);
  const int64_t* const offsets = batch.offsets;
  const int64_t base = offsets[0];
  StoreShortRows<D>(batch.rows, 0, width, y, [&](int64_t row) MATLANE_LAMBDA {
    return terms.template Sum<kPrefetch>(offsets[row] - base, offsets[row + 1] - base);
  });
}

// Whether rows are short, and enough of a sample differ in length from the one before.
HWY_INLINE bool HasUnevenShortRows(RowBatch batch) {
  constexpr int64_t kShortRow = 10;
  constexpr int64_t kFewestRows = 64;
  constexpr int64_t kSamples = 16;
  if (batch.rows < kFewestRows || batch.entries() >= kShortRow * batch.rows) return false;
  int64_t changes = 0;
  for (int64_t i = 0; i < kSamples; ++i) {
    const int64_t* const at = batch.offsets + i * (batch.rows / kSamples);
    changes += at[2] - at[1] != at[1] - at[0] ? 1 : 0;
  }
  return 4 * changes >= kSamples;
}

template <typename D, typename S, typename T>
HWY_INLINE void SumShortVectors(RowBatch batch, const T* weights, Rows<const S> b, int64_t width,
                                Rows<T> y) {
  const auto sum = HasUnevenShortRows(batch) ? ScanShortRows<D, S, T>
                   : batch.lookahead > 0     ? SumRowByRow<D, true, S, T>
                                             : SumRowByRow<D, false, S, T>;
  sum(batch, weights, b, width, y);
}

// Sets y, for a width of 1 or of up to a vector.
template <typename S, typename T>
HWY_NOINLINE void SumFewColumns(RowBatch batch, const T* weights, Rows<const S> b, int64_t width,
                                Rows<T> y) {
  if (width == 0) return;
  if constexpr (std::is_same_v<S, T>) {
    if (width == 1 && b.stride == 1) {
      return IsMostlyRuns<T>(batch) ? SumOneColumnByRuns(batch, weights, b.data, y)
                                    : SumOneColumn(batch, weights, b.data, y);
    }
    constexpr int64_t kQuarter = 16 / sizeof(T);
    if (width <= kQuarter) {
      return SumShortVectors<hn::CappedTag<T, kQuarter>>(batch, weights, b, width, y);
    }
    if (width <= 2 * kQuarter) {
      return SumShortVectors<hn::CappedTag<T, 2 * kQuarter>>(batch, weights, b, width, y);
    }
  }
  SumShortVectors<Tag<T>>(batch, weights, b, width, y);
}

}  // namespace matlane::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
