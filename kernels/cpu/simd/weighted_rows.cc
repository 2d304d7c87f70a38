#include "kernels/cpu/simd/weighted_rows.h"

#include "hwy/cache_control.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/weighted_rows.cc"
#include "hwy/foreach_target.h"
// Must follow foreach_target.h, which compiles this file once per target.
#include "kernels/cpu/simd/strips-inl.h"

HWY_BEFORE_NAMESPACE();
namespace matlane::kernels::cpu::HWY_NAMESPACE {
namespace {

// Adds weight * b[column] to `sums`, which stay in registers while the columns go by.
template <bool kPrefetch, int kVectors, typename S, typename Column, typename T, typename L>
HWY_INLINE void AddRows(const Column* columns, int64_t count, const T* weights, Rows<const S> b,
                        L lanes, Vec<T> (&sums)[kVectors]) {
  for (int64_t e = 0; e < count; ++e) {
    if (kPrefetch) PrefetchRow(b[columns[e + RowBatch::kLookahead]], kVectors * kLanes<T>);
    const S* row = b[columns[e]];
    const Vec<T> weight = Splat(weights[e]);
    MATLANE_UNROLL for (int v = 0; v < kVectors; ++v) {
      sums[v] = hn::MulAdd(weight, lanes.Get(row + v * kLanes<T>), sums[v]);
    }
  }
}

// Adds to kRows rows by kVectors vectors of the result. fetch(j, v) gives a vector of column j.
template <int kRows, int kVectors, typename T, typename L, typename Fetch>
HWY_INLINE void AddTile(int64_t cols, const T* weights, Fetch fetch, L lanes, Rows<T> y) {
  Vec<T> sums[kRows][kVectors];
  MATLANE_UNROLL for (int i = 0; i < kRows; ++i) {
    MATLANE_UNROLL for (int v = 0; v < kVectors; ++v) sums[i][v] = lanes.Get(y[i] + v * kLanes<T>);
  }
  _Pragma("GCC unroll 2") for (int64_t j = 0; j < cols; ++j) {
    Vec<T> weight[kRows];
    MATLANE_UNROLL for (int i = 0; i < kRows; ++i) {
      weight[i] = Splat(weights[i * Panel::kMaxColumns + j]);
    }
    MATLANE_UNROLL for (int v = 0; v < kVectors; ++v) {
      const Vec<T> x = fetch(j, v);
      MATLANE_UNROLL for (int i = 0; i < kRows; ++i) {
        sums[i][v] = hn::MulAdd(weight[i], x, sums[i][v]);
      }
    }
  }
  MATLANE_UNROLL for (int i = 0; i < kRows; ++i) {
    MATLANE_UNROLL for (int v = 0; v < kVectors; ++v) lanes.Put(sums[i][v], y[i] + v * kLanes<T>);
  }
}

// Eight sums in flight keep two FMA units busy.
constexpr int kSums = 8;

template <int kVectors, typename S, typename T, typename L>
HWY_INLINE void SumRow(const int32_t* columns, int64_t count, const T* weights, Rows<const S> b,
                       L lanes, bool prefetch, Vec<T> (&sums)[kVectors]) {
  MATLANE_UNROLL for (int v = 0; v < kVectors; ++v) sums[v] = Splat<T>(0);
  if (prefetch) {
    AddRows<true>(columns, count, weights, b, lanes, sums);
  } else {
    AddRows<false>(columns, count, weights, b, lanes, sums);
  }
}

// A batch is short enough for the parts of a row to be added up in one more chain.
template <int kVectors, typename S, typename T, typename L>
HWY_NOINLINE void SumLongRow(const int32_t* columns, int64_t count, const T* weights,
                             Rows<const S> b, L lanes, bool prefetch, T* y) {
  for (int64_t first = 0; first < count; first += kLongestChain) {
    const int64_t length = std::min(kLongestChain, count - first);
    Vec<T> sums[kVectors];
    SumRow(columns + first, length, weights + first, b, lanes, prefetch, sums);
    MATLANE_UNROLL for (int v = 0; v < kVectors; ++v) {
      T* const to = y + v * kLanes<T>;
      lanes.Put(first == 0 ? sums[v] : hn::Add(lanes.Get(to), sums[v]), to);
    }
  }
}

template <int kVectors, typename S, typename T, typename L>
HWY_NOINLINE void SumStrip(RowBatch batch, const T* weights, Rows<const S> b, L lanes, bool stream,
                           Rows<T> y) {
  for (int64_t row = 0; row < batch.rows; ++row) {
    const int64_t begin = batch.Begin(row);
    const int64_t count = batch.Begin(row + 1) - begin;
    T* const to = y[row];
    if (HWY_UNLIKELY(count > kLongestChain)) {
      SumLongRow<kVectors>(batch.columns + begin, count, weights + begin, b, lanes, batch.prefetch,
                           to);
      continue;
    }
    Vec<T> sums[kVectors];
    SumRow(batch.columns + begin, count, weights + begin, b, lanes, batch.prefetch, sums);
    if (stream) {
      MATLANE_UNROLL for (int v = 0; v < kVectors; ++v) {
        hn::Stream(sums[v], Tag<T>(), to + v * kLanes<T>);
      }
    } else {
      MATLANE_UNROLL for (int v = 0; v < kVectors; ++v) lanes.Put(sums[v], to + v * kLanes<T>);
    }
  }
}

template <typename S, typename T>
void SumBatch(RowBatch batch, const T* weights, Rows<const S> b, int64_t width, bool stream,
              Rows<T> y) {
  // Streaming is slow unless each strip fills whole cache lines, and faults unless it is aligned.
  constexpr int64_t kLine = 64;
  const uintptr_t edges = reinterpret_cast<uintptr_t>(y.data) | (y.stride | width) * sizeof(T);
  stream = stream && edges % kLine == 0 && kSums * sizeof(Vec<T>) >= kLine;
  ForEachStrip<T, kSums>(0, width, [&]<int kVectors>(int64_t l, auto lanes) MATLANE_LAMBDA {
    SumStrip<kVectors>(batch, weights, b.From(0, l), lanes, stream, y.From(0, l));
  });
  if (stream) hwy::FlushStream();
}

// The rows after a panel's first two, from the strip that those left in `packed`.
template <int kVectors, typename T, typename L>
HWY_NOINLINE void AddPackedStrip(Panel panel, const T* weights, const T* packed, L lanes,
                                 Rows<T> y) {
  const auto fetch = [packed](int64_t j, int v) MATLANE_LAMBDA {
    return Load<T>(packed + (j * kVectors + v) * kLanes<T>);
  };
  const auto add = [&]<int kRows>(int64_t row) MATLANE_LAMBDA {
    AddTile<kRows, kVectors>(panel.cols, weights + row * Panel::kMaxColumns, fetch, lanes,
                             y.From(row));
  };
  int64_t row = 2;
  if constexpr (kHasWideVectors) {
    for (; row + 6 <= panel.rows; row += 6) add.template operator()<6>(row);
  }
  for (; row + 3 <= panel.rows; row += 3) add.template operator()<3>(row);
  if (panel.rows - row == 2) add.template operator()<2>(row);
  if (panel.rows - row == 1) add.template operator()<1>(row);
}

template <typename S, typename T>
void SumPanel(Panel panel, const T* weights, Rows<const S> b, int64_t width, Rows<T> y) {
  if (panel.rows == 1) {
    return ForEachStrip<T, kSums>(
        0, width, [&]<int kVectors>(int64_t l, auto lanes) MATLANE_LAMBDA {
          Vec<T> sums[kVectors];
          MATLANE_UNROLL for (int v = 0; v < kVectors; ++v) sums[v] =
              lanes.Get(y[0] + l + v * kLanes<T>);
          AddRows<false>(panel.columns, panel.cols, weights, b.From(0, l), lanes, sums);
          MATLANE_UNROLL for (int v = 0; v < kVectors; ++v)
              lanes.Put(sums[v], y[0] + l + v * kLanes<T>);
        });
  }
  // Packed, a strip is converted once and stays in the L1 cache whatever b's stride is.
  constexpr int kStrip = 4;
  HWY_ALIGN T packed[Panel::kMaxColumns * kStrip * kLanes<T>];
  ForEachStrip<T, kStrip>(0, width, [&]<int kVectors>(int64_t l, auto lanes) MATLANE_LAMBDA {
    const S* row = nullptr;
    const auto fetch_and_pack = [&](int64_t j, int v) MATLANE_LAMBDA {
      if (v == 0) row = b[panel.columns[j]] + l;
      const Vec<T> x = lanes.Get(row + v * kLanes<T>);
      Store<T>(x, packed + (j * kVectors + v) * kLanes<T>);
      return x;
    };
    AddTile<2, kVectors>(panel.cols, weights, fetch_and_pack, lanes, y.From(0, l));
    AddPackedStrip<kVectors>(panel, weights, packed, lanes, y.From(0, l));
  });
}

template <typename S>
constexpr WeightedRowKernels<S> kTable = {SumBatch, SumPanel};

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
