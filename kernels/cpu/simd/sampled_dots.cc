#include "kernels/cpu/simd/sampled_dots.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/sampled_dots.cc"
#include "hwy/foreach_target.h"
// Must follow foreach_target.h, which compiles this file once per target.
#include "kernels/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace matlane::kernels::cpu::HWY_NAMESPACE {
namespace {

template <typename S, typename T>
HWY_NOINLINE void DotsOfLongRows(RowBatch batch, Rows<const S> a, Rows<const S> b, int64_t width,
                                 T* dots) {
  constexpr int kCols = 8;
  for (int64_t row = 0; row < batch.rows; ++row) {
    // A row's last dots spill into the next row's, which overwrites them.
    for (int64_t e = batch.Begin(row), end = batch.Begin(row + 1); e < end; e += kCols) {
      const S* right[kCols];
      MATLANE_UNROLL for (int j = 0; j < kCols; ++j) {
        if (batch.prefetch) PrefetchRow(b[batch.columns[e + j + RowBatch::kLookahead]], width);
        right[j] = b[batch.columns[e + j]];
      }
      DotTile<T, 1>(a.From(row), right, width, Rows<T>{dots + e});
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
      if (batch.prefetch) PrefetchRow(b[batch.columns[e + RowBatch::kLookahead]], width);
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

// For a width of exactly kVectors vectors, with the row of a held in registers.
template <int kVectors, typename S, typename T>
HWY_NOINLINE void DotsOfNarrowRows(RowBatch batch, Rows<const S> a, Rows<const S> b, T* dots) {
  for (int64_t row = 0; row < batch.rows; ++row) {
    int64_t e = batch.Begin(row);
    const int64_t end = batch.Begin(row + 1);
    if (e == end) continue;
    Vec<T> left[kVectors];
    MATLANE_UNROLL for (int v = 0; v < kVectors; ++v) left[v] = Load<T>(a[row] + v * kLanes<T>);
    for (; e < end; e += 4) {
      if (batch.prefetch) {
        MATLANE_UNROLL for (int j = 0; j < 4; ++j) {
          PrefetchRow(b[batch.columns[e + j + RowBatch::kLookahead]], kVectors * kLanes<T>);
        }
      }
      Vec<T> sums[4];
      const S* right[4];
      MATLANE_UNROLL for (int j = 0; j < 4; ++j) {
        right[j] = b[batch.columns[e + j]];
        sums[j] = hn::Mul(left[0], Load<T>(right[j]));
      }
      MATLANE_UNROLL for (int v = 1; v < kVectors; ++v) {
        MATLANE_UNROLL for (int j = 0; j < 4; ++j) {
          sums[j] = hn::MulAdd(left[v], Load<T>(right[j] + v * kLanes<T>), sums[j]);
        }
      }
      StoreFourSums<T>(sums, dots + e);
    }
  }
}

template <typename S, typename T>
void DotsOfBatch(RowBatch batch, Rows<const S> a, Rows<const S> b, int64_t width, T* dots) {
  if (width == 8 * kLanes<T>) return DotsOfNarrowRows<8>(batch, a, b, dots);
  if (width == 4 * kLanes<T>) return DotsOfNarrowRows<4>(batch, a, b, dots);
  if (width == 2 * kLanes<T>) return DotsOfNarrowRows<2>(batch, a, b, dots);
  const auto run = batch.has_long_rows() ? DotsOfLongRows<S, T> : DotsOfShortRows<S, T>;
  run(batch, a, b, width, dots);
}

// Twelve sums, three rows of a and one of b are all the registers that AVX2 has. The width is
// kVectors vectors, unless that is 0.
template <int kRows, int kVectors, typename S, typename T>
HWY_INLINE void PanelTile(Rows<const T> a, const S* const (&b)[4], int64_t width, Rows<T> y) {
  Vec<T> sums[kRows][4];
  const auto add = [&](int64_t l, auto lanes, bool first = false) MATLANE_LAMBDA {
    Vec<T> left[kRows];
    MATLANE_UNROLL for (int i = 0; i < kRows; ++i) left[i] = lanes.Get(a[i] + l);
    MATLANE_UNROLL for (int j = 0; j < 4; ++j) {
      const Vec<T> right = lanes.Get(b[j] + l);
      MATLANE_UNROLL for (int i = 0; i < kRows; ++i) {
        sums[i][j] = first ? hn::Mul(left[i], right) : hn::MulAdd(left[i], right, sums[i][j]);
      }
    }
  };
  if constexpr (kVectors == 0) {
    MATLANE_UNROLL for (int i = 0; i < kRows * 4; ++i) sums[i / 4][i % 4] = Splat<T>(0);
    ForEachVector<T>(width, add);
  } else {
    MATLANE_UNROLL for (int v = 0; v < kVectors; ++v) add(v * kLanes<T>, Lanes<T, true>(), v == 0);
  }
  MATLANE_UNROLL for (int i = 0; i < kRows; ++i) StoreFourSums<T>(sums[i], y[i]);
}

template <int kVectors, typename S, typename T>
HWY_NOINLINE void PanelTiles(Panel panel, const T* left, Rows<const S> b, int64_t width, T* dots) {
  const Rows<const T> a = {left, kVectors == 0 ? width : kVectors * kLanes<T>};
  const Rows<T> y = {dots, Panel::kMaxColumns};
  for (int64_t j = 0; j < panel.cols; j += 4) {
    const S* right[4];
    MATLANE_UNROLL for (int i = 0; i < 4; ++i) {
      right[i] = b[panel.columns[std::min(j + i, panel.cols - 1)]];
    }
    int64_t row = 0;
    for (; panel.rows - row >= 3 && panel.rows - row != 4; row += 3) {
      PanelTile<3, kVectors>(a.From(row), right, width, y.From(row, j));
    }
    for (; panel.rows - row >= 2; row += 2) {
      PanelTile<2, kVectors>(a.From(row), right, width, y.From(row, j));
    }
    if (row < panel.rows) PanelTile<1, kVectors>(a.From(row), right, width, y.From(row, j));
  }
}

template <typename S, typename T>
void DotsOfPanel(Panel panel, const T* a, Rows<const S> b, int64_t width, T* dots) {
  // The usual size of a head.
  constexpr int kUnrolled = std::clamp<int>(64 / kLanes<T>, 4, 8);
  const auto run =
      width == kUnrolled * kLanes<T> ? PanelTiles<kUnrolled, S, T> : PanelTiles<0, S, T>;
  run(panel, a, b, width, dots);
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
