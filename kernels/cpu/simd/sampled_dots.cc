#include "kernels/cpu/simd/sampled_dots.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/sampled_dots.cc"
#include "hwy/foreach_target.h"
// Must follow foreach_target.h, which compiles this file once per target.
#include "kernels/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace matlane::kernels::cpu::HWY_NAMESPACE {
namespace {

// From this mean row length, loading a's row once per four entries repays a loop per row.
constexpr int64_t kLongRow = 24;

// Writes up to three dots past `count`.
template <int kRows, typename S, typename Column, typename T>
HWY_INLINE void DotsWithColumns(Rows<const S> a, Rows<const S> b, const Column* columns,
                                int64_t count, int64_t width, Rows<T> dots) {
  int64_t e = 0;
  for (; e + 4 <= count; e += 4) {
    DotsWithFour<T, kRows, S>(
        a, {b[columns[e]], b[columns[e + 1]], b[columns[e + 2]], b[columns[e + 3]]}, width,
        dots.From(0, e));
  }
  if (e == count) return;
  const S* last = b[columns[count - 1]];
  DotsWithFour<T, kRows, S>(a,
                            {b[columns[e]], e + 1 < count ? b[columns[e + 1]] : last, last, last},
                            width, dots.From(0, e));
}

// Takes entries four at a time whichever rows they are in, so that no branch depends on a row's
// length. On graphs, such a branch is mispredicted once per row and costs more than the row.
template <typename S, typename T>
void DotsOfShortRows(RowBatch batch, Rows<const S> a, Rows<const S> b, int64_t width, T* dots) {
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
    }
    ForEachVector<T>(width, [&](int64_t l, auto lanes) MATLANE_LAMBDA {
      MATLANE_UNROLL for (int i = 0; i < 4; ++i) {
        sums[i] = hn::MulAdd(lanes.Get(left[i] + l), lanes.Get(right[i] + l), sums[i]);
      }
    });
    StoreFourSums<T>(sums, dots + first);
  }
}

template <typename S, typename T>
void DotsOfBatch(RowBatch batch, Rows<const S> a, Rows<const S> b, int64_t width, T* dots) {
  if (batch.entries() < kLongRow * batch.rows) return DotsOfShortRows(batch, a, b, width, dots);
  for (int64_t row = 0; row < batch.rows; ++row) {
    const int64_t begin = batch.Begin(row);
    DotsWithColumns<1>(a.From(row), b, batch.columns + begin, batch.Begin(row + 1) - begin, width,
                       Rows<T>{dots + begin});
  }
}

template <typename S, typename T>
void DotsOfPanel(Panel panel, Rows<const S> a, Rows<const S> b, int64_t width, T* dots) {
  const Rows<T> y = {dots, Panel::kMaxColumns};
  int64_t row = 0;
  for (; row + 2 <= panel.rows; row += 2) {
    DotsWithColumns<2>(a.From(row), b, panel.columns, panel.cols, width, y.From(row));
  }
  if (row == panel.rows) return;
  DotsWithColumns<1>(a.From(row), b, panel.columns, panel.cols, width, y.From(row));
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
