#include "kernels/cpu/simd/weighted_rows.h"

#include "hwy/cache_control.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/weighted_rows.cc"
#include "hwy/foreach_target.h"
// Must follow foreach_target.h, which compiles this file once per target.
#include "kernels/cpu/simd/few_columns-inl.h"
#include "kernels/cpu/simd/strips-inl.h"

HWY_BEFORE_NAMESPACE();
namespace matlane::kernels::cpu::HWY_NAMESPACE {
namespace {

// As many sums as the registers hold. The other types and targets take fewer, to compile sooner.
template <typename S>
constexpr int kWidestStrip = !kHasAvx2                  ? 4
                             : std::is_same_v<S, float> ? 12
                                                        : 8;

// The sums of one strip of a row, over some of its entries.
template <int kVectors, bool kPrefetch, typename S, typename T>
struct StripSums {
  HWY_INLINE void Add(int64_t e, Vec<T> (&sums)[kVectors]) const {
    if constexpr (kPrefetch) prefetch(b[ahead[e]]);
    const S* const row = b[columns[e]];
    const Vec<T> weight = Splat(weights[e]);
    MATLANE_UNROLL for (int v = 0; v < kVectors; ++v) {
      sums[v] = hn::MulAdd(weight, Load<T>(row + At(v)), sums[v]);
    }
  }

  HWY_INLINE void Set(int64_t e, int64_t end, Vec<T> (&sums)[kVectors]) const {
    MATLANE_UNROLL for (int v = 0; v < kVectors; ++v) sums[v] = Splat<T>(0);
    // So few sums would wait for each other.
    constexpr int64_t kLongRow = 24;
    if (kVectors <= 4 && end - e >= kLongRow) {
      Vec<T> others[kVectors];
      MATLANE_UNROLL for (int v = 0; v < kVectors; ++v) others[v] = Splat<T>(0);
      for (; e + 1 < end; e += 2) {
        Add(e, sums);
        Add(e + 1, others);
      }
      MATLANE_UNROLL for (int v = 0; v < kVectors; ++v) sums[v] = hn::Add(sums[v], others[v]);
    }
    for (; e < end; ++e) Add(e, sums);
  }

  HWY_INLINE int64_t At(int vector) const { return strip.Offset<T, kVectors>(vector); }

  const int32_t* columns;
  const int32_t* ahead;
  const T* weights;
  Rows<const S> b;
  Strip strip;
  StripPrefetcher<T, kVectors, S> prefetch;
};

// A batch is short enough for the parts of a row to be added up in one more chain.
template <int kVectors, typename S, typename T>
HWY_NOINLINE void SumLongRow(StripSums<kVectors, true, S, T> terms, int64_t begin, int64_t end,
                             T* y) {
  for (int64_t e = begin; e < end; e += kLongestChain) {
    Vec<T> sums[kVectors];
    terms.Set(e, std::min(end, e + kLongestChain), sums);
    MATLANE_UNROLL for (int v = 0; v < kVectors; ++v) {
      if (e > begin) sums[v] = hn::Add(Load<T>(y + terms.At(v)), sums[v]);
    }
    MATLANE_UNROLL for (int v = 0; v < kVectors; ++v) Store<T>(sums[v], y + terms.At(v));
  }
}

template <int kVectors, bool kPrefetch, typename S, typename T>
HWY_NOINLINE void SumStrip(const RowBatch& batch, int64_t first_row, int64_t end_row,
                           const T* weights, Rows<const S> b, Strip strip, bool stream, Rows<T> y) {
  const StripSums<kVectors, kPrefetch, S, T> terms = {
      batch.columns, batch.columns + (batch.lookahead >> (kVectors > 4 ? 1 : 0)),
      weights,       b,
      strip,         {b, strip.last}};
  const int64_t base = batch.offsets[0];
  const int64_t* const last = batch.offsets + end_row;
  T* to = y[first_row];
  for (const int64_t* offset = batch.offsets + first_row; offset < last; ++offset, to += y.stride) {
    const int64_t begin = offset[0] - base;
    const int64_t end = offset[1] - base;
    if (HWY_UNLIKELY(end - begin > kLongestChain)) {
      SumLongRow<kVectors, S, T>({terms.columns, terms.ahead, weights, b, strip, terms.prefetch},
                                 begin, end, to);
      continue;
    }
    Vec<T> sums[kVectors];
    terms.Set(begin, end, sums);
    if (stream) {
      MATLANE_UNROLL for (int v = 0; v < kVectors; ++v)
          hn::Stream(sums[v], Tag<T>(), to + terms.At(v));
    } else {
      MATLANE_UNROLL for (int v = 0; v < kVectors; ++v) Store<T>(sums[v], to + terms.At(v));
    }
  }
}

template <typename S, typename T>
void SumBatch(RowBatch batch, const T* weights, Rows<const S> b, int64_t width, bool stream,
              Rows<T> y) {
  constexpr int64_t kLine = 64;
  if (width <= kLanes<T> && width * int64_t{sizeof(T)} < kLine) {
    return SumFewColumns(batch, weights, b, width, y);
  }
  // Streaming is slow unless each strip fills whole cache lines, and faults unless it is aligned.
  constexpr int64_t kVectorsPerLine = kLine / sizeof(Vec<T>);
  const uintptr_t edges = reinterpret_cast<uintptr_t>(y.data) | (y.stride | width) * sizeof(T);
  const bool whole_lines = edges % kLine == 0 && kVectorsPerLine <= kWidestStrip<S>;
  stream = stream && whole_lines;
  // If dense rows are read again and again, each strip goes over all rows, and the narrower it is
  // the more of it stays cached. If not, a few rows go through all strips, which share some lines.
  constexpr int64_t kLeastReads = 3;
  constexpr int64_t kEntriesTogether = 64;
  const bool rereads = batch.entries() >= kLeastReads * batch.dense_rows;
  const int64_t widest = rereads && whole_lines ? std::min(kWidestStrip<S>, 8) : kWidestStrip<S>;
  const int64_t together = rereads || width <= widest * kLanes<T>
                               ? batch.rows
                               : 1 + kEntriesTogether * batch.rows / (batch.entries() + batch.rows);
  for (int64_t row = 0; row < batch.rows; row += together) {
    const auto sum_strip = [&](Strip strip) MATLANE_LAMBDA {
      WithConstant<kWidestStrip<S>>(strip.vectors, [&]<int kVectors>() MATLANE_LAMBDA {
        const auto sum =
            batch.lookahead > 0 ? SumStrip<kVectors, true, S, T> : SumStrip<kVectors, false, S, T>;
        sum(batch, row, std::min(batch.rows, row + together), weights, b.From(0, strip.first),
            strip, stream, y.From(0, strip.first));
      });
    };
    ForEachEvenStrip<T>(width, widest, whole_lines ? kVectorsPerLine : 1, sum_strip);
  }
  if (stream) hwy::FlushStream();
}

template <typename S>
constexpr WeightedRowKernels<S> kTable = {SumBatch};

const PerStorageType<WeightedRowKernels>& Tables() {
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

const PerStorageType<WeightedRowKernels>& AllWeightedRowKernels() {
  return HWY_DYNAMIC_DISPATCH(Tables)();
}

}  // namespace matlane::kernels::cpu
#endif
