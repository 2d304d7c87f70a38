#include "kernels/cpu/simd/weighted_rows.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/weighted_rows.cc"
#include "hwy/foreach_target.h"
// Must follow foreach_target.h, which compiles this file once per target.
#include "kernels/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace matlane::kernels::cpu::HWY_NAMESPACE {
namespace {

// kRows rows by kVectors vectors of the result, kept in registers while the columns go by. With
// kPrefetch, `columns` must go on for RowBatch::kLookahead more.
template <int kRows, int kVectors, bool kPrefetch, typename S, typename Column, typename T,
          typename L>
HWY_INLINE void SumTile(const Column* columns, int64_t count, const T* weights, Rows<const S> b,
                        L lanes, bool add, Rows<T> y) {
  Vec<T> sums[kRows][kVectors];
  MATLANE_UNROLL for (int i = 0; i < kRows; ++i) {
    MATLANE_UNROLL for (int v = 0; v < kVectors; ++v) {
      sums[i][v] = add ? lanes.Get(y[i] + v * kLanes<T>) : Splat<T>(0);
    }
  }
  for (int64_t e = 0; e < count; ++e) {
    if (kPrefetch) PrefetchRow(b[columns[e + RowBatch::kLookahead]], kVectors * kLanes<T>);
    const S* row = b[columns[e]];
    Vec<T> weight[kRows];
    MATLANE_UNROLL for (int i = 0; i < kRows; ++i) {
      weight[i] = Splat(weights[i * Panel::kMaxColumns + e]);
    }
    MATLANE_UNROLL for (int v = 0; v < kVectors; ++v) {
      const Vec<T> x = lanes.Get(row + v * kLanes<T>);
      MATLANE_UNROLL for (int i = 0; i < kRows; ++i) sums[i][v] =
          hn::MulAdd(weight[i], x, sums[i][v]);
    }
  }
  MATLANE_UNROLL for (int i = 0; i < kRows; ++i) {
    MATLANE_UNROLL for (int v = 0; v < kVectors; ++v) lanes.Put(sums[i][v], y[i] + v * kLanes<T>);
  }
}

// Covers `width` with calls of strip.operator()<kVectors>(first element, lanes), widest first.
template <typename T, int kVectors, typename Strip>
HWY_INLINE void ForEachStrip(int64_t start, int64_t width, Strip strip) {
  for (; start + kVectors * kLanes<T> <= width; start += kVectors * kLanes<T>) {
    strip.template operator()<kVectors>(start, Lanes<T, true>());
  }
  if constexpr (kVectors > 1) {
    ForEachStrip<T, kVectors / 2>(start, width, strip);
  } else if (kLanes<T> != 1 && start < width) {
    strip.template operator()<1>(start, Lanes<T, false>{width - start});
  }
}

// Eight sums in flight keep two FMA units busy.
constexpr int kSums = 8;

template <int kVectors, typename S, typename T, typename L>
HWY_NOINLINE void SumStrip(RowBatch batch, const T* weights, Rows<const S> b, L lanes, Rows<T> y) {
  const int64_t prefetch_end = batch.prefetch ? batch.entries() - RowBatch::kLookahead : -1;
  for (int64_t row = 0; row < batch.rows; ++row) {
    const int64_t begin = batch.Begin(row);
    const int64_t end = batch.Begin(row + 1);
    if (end <= prefetch_end) {
      SumTile<1, kVectors, true>(batch.columns + begin, end - begin, weights + begin, b, lanes,
                                 false, y.From(row));
    } else {
      SumTile<1, kVectors, false>(batch.columns + begin, end - begin, weights + begin, b, lanes,
                                  false, y.From(row));
    }
  }
}

template <typename S, typename T>
void SumBatch(RowBatch batch, const T* weights, Rows<const S> b, int64_t width, Rows<T> y) {
  ForEachStrip<T, kSums>(0, width, [&]<int kVectors>(int64_t l, auto lanes) MATLANE_LAMBDA {
    SumStrip<kVectors>(batch, weights, b.From(0, l), lanes, y.From(0, l));
  });
}

template <int kRows, typename S, typename T>
void SumPanelRows(Panel panel, int64_t first, int64_t end, const T* weights, Rows<const S> b,
                  int64_t width, Rows<T> y) {
  ForEachStrip<T, kSums / kRows>(0, width, [&]<int kVectors>(int64_t l, auto lanes) MATLANE_LAMBDA {
    for (int64_t row = first; row < end; row += kRows) {
      SumTile<kRows, kVectors, false>(panel.columns, panel.cols, weights + row * Panel::kMaxColumns,
                                      b.From(0, l), lanes, true, y.From(row, l));
    }
  });
}

template <typename S, typename T>
void SumPanel(Panel panel, const T* weights, Rows<const S> b, int64_t width, Rows<T> y) {
  const int64_t paired = panel.rows - panel.rows % 2;
  SumPanelRows<2>(panel, 0, paired, weights, b, width, y);
  SumPanelRows<1>(panel, paired, panel.rows, weights, b, width, y);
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
