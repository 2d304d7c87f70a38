#include "kernels/cpu/simd/sampled_dots.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/sampled_dots.cc"
#include "hwy/foreach_target.h"
// Must follow foreach_target.h, which compiles this file once per target.
#include "kernels/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace matlane::kernels::cpu::HWY_NAMESPACE {
namespace {

// kCols dots with one row of a. Columns from `count` on repeat the last one.
template <int kCols, typename S, typename Column, typename T>
HWY_INLINE void DotsWithColumns(Rows<const S> a, Rows<const S> b, const Column* columns,
                                int64_t count, int64_t width, Rows<T> dots) {
  const S* right[kCols];
  MATLANE_UNROLL for (int j = 0; j < kCols; ++j) right[j] =
      b[columns[std::min<int64_t>(j, count - 1)]];
  DotTile<T, 1>(a, right, width, dots);
}

template <typename S, typename T>
HWY_NOINLINE void DotsOfLongRows(RowBatch batch, Rows<const S> a, Rows<const S> b, int64_t width,
                                 T* dots) {
  constexpr int kCols = 8;
  const int64_t entries = batch.entries();
  for (int64_t row = 0; row < batch.rows; ++row) {
    // A row's last dots spill into the next row's, which overwrites them.
    for (int64_t e = batch.Begin(row), end = batch.Begin(row + 1); e < end; e += kCols) {
      if (batch.prefetch && e + kCols + RowBatch::kLookahead <= entries) {
        MATLANE_UNROLL for (int j = 0; j < kCols; ++j) {
          PrefetchRow(b[batch.columns[e + j + RowBatch::kLookahead]], width);
        }
      }
      const Rows<T> y = {dots + e};
      if (e + kCols <= end) {
        DotsWithColumns<kCols>(a.From(row), b, batch.columns + e, kCols, width, y);
      } else {
        DotsWithColumns<kCols>(a.From(row), b, batch.columns + e, end - e, width, y);
      }
    }
  }
}

// Takes entries four at a time whichever rows they are in, so that no branch depends on a row's
// length. On graphs, such a branch is mispredicted once per row and costs more than the row.
template <typename S, typename T>
HWY_NOINLINE void DotsOfShortRows(RowBatch batch, Rows<const S> a, Rows<const S> b, int64_t width,
                                  T* dots) {
  const int64_t entries = batch.entries();
  // The row that starts at each entry, or 0: the running maximum is each entry's row.
  int16_t starts[RowBatch::kCapacity + 1];
  std::fill_n(starts, entries, 0);
  for (int64_t row = 0; row < batch.rows; ++row) starts[batch.Begin(row)] = row;

  int64_t row = 0;
  for (int64_t first = 0; first < entries; first += 4) {
    const S* left[4];
    const S* right[4];
    Vec<T> sums[4];
    MATLANE_UNROLL for (int i = 0; i < 4; ++i) {
      const int64_t e = std::min(first + i, entries - 1);
      row = std::max<int64_t>(row, starts[e]);
      left[i] = a[row];
      right[i] = b[batch.columns[e]];
      sums[i] = Splat<T>(0);
      if (batch.prefetch)
        PrefetchRow(b[batch.columns[std::min(e + RowBatch::kLookahead, entries - 1)]], width);
    }
    ForEachRun<T, 4>(width, [&]<int kVectors>(int64_t l, auto lanes) MATLANE_LAMBDA {
      MATLANE_UNROLL for (int i = 0; i < 4; ++i) {
        MATLANE_UNROLL for (int v = 0; v < kVectors; ++v) {
          const int64_t at = l + v * kLanes<T>;
          sums[i] = hn::MulAdd(lanes.Get(left[i] + at), lanes.Get(right[i] + at), sums[i]);
        }
      }
    });
    StoreFourSums<T>(sums, dots + first);
  }
}

template <typename S, typename T>
void DotsOfBatch(RowBatch batch, Rows<const S> a, Rows<const S> b, int64_t width, T* dots) {
  const auto run = batch.has_long_rows() ? DotsOfLongRows<S, T> : DotsOfShortRows<S, T>;
  run(batch, a, b, width, dots);
}

template <typename S, typename T>
void DotsOfPanel(Panel panel, Rows<const S> a, Rows<const S> b, int64_t width, T* dots) {
  const Rows<T> y = {dots, Panel::kMaxColumns};
  const int64_t paired = panel.rows - panel.rows % 2;
  for (int64_t j = 0; j < panel.cols; j += 4) {
    const S* right[4];
    MATLANE_UNROLL for (int i = 0; i < 4; ++i) right[i] =
        b[panel.columns[std::min(j + i, panel.cols - 1)]];
    for (int64_t row = 0; row < paired; row += 2)
      DotTile<T, 2>(a.From(row), right, width, y.From(row, j));
  }
  for (int64_t j = 0; paired < panel.rows && j < panel.cols; j += 8) {
    DotsWithColumns<8>(a.From(paired), b, panel.columns + j, panel.cols - j, width,
                       y.From(paired, j));
  }
}

template <typename S>
constexpr SampledDotKernels<S> kTable = {DotsOfBatch, DotsOfPanel};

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
