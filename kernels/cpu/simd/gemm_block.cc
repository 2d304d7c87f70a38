#include "kernels/cpu/simd/gemm_block.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/gemm_block.cc"
#include "hwy/foreach_target.h"
// Must follow foreach_target.h, which compiles this file once per target.
#include "kernels/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace matlane::kernels::cpu::HWY_NAMESPACE {
namespace {

// Six rows of two vectors, two vectors of b and one of a fill 15 of AVX2's 16 registers.
constexpr int kTileRows = 6;
constexpr int kTileVectors = 2;
template <typename T>
constexpr int64_t kPanelWidth = kTileVectors* kLanes<T>;

// kRows rows of the product from `row` on, across `panels` panels of kVectors vectors.
template <typename T, int kRows, int kVectors>
HWY_NOINLINE void MultiplyRows(const BlockProduct<T>& p, int64_t row, int64_t panels) {
  const Rows<const T> a = {p.a + row * p.a_row_stride, p.a_row_stride};
  const int64_t depth = p.depth;
  const int64_t a_step = p.a_depth_stride;
  const int64_t b_step = p.b.stride;
  for (int64_t panel = 0; panel < panels; ++panel) {
    const Rows<T> y = p.y.From(row, panel * kPanelWidth<T>);
    const T* b = p.b.data + panel * p.b_panel_stride;
    Vec<T> sums[kRows][kVectors];
    MATLANE_UNROLL for (int i = 0; i < kRows; ++i) {
      MATLANE_UNROLL for (int v = 0; v < kVectors; ++v) sums[i][v] = Splat<T>(0);
      __builtin_prefetch(y[i]);
    }
    _Pragma("GCC unroll 4") for (int64_t l = 0; l < depth; ++l) {
      Vec<T> right[kVectors];
      MATLANE_UNROLL for (int v = 0; v < kVectors; ++v) {
        right[v] = Load<T>(b + l * b_step + v * kLanes<T>);
      }
      MATLANE_UNROLL for (int i = 0; i < kRows; ++i) {
        const Vec<T> left = Splat(a[i][l * a_step]);
        MATLANE_UNROLL for (int v = 0; v < kVectors; ++v) {
          sums[i][v] = MultiplyAdd<T>(left, right[v], sums[i][v]);
        }
      }
    }
    const bool accumulate = p.accumulate;
    MATLANE_UNROLL for (int i = 0; i < kRows; ++i) {
      MATLANE_UNROLL for (int v = 0; v < kVectors; ++v) {
        T* to = y[i] + v * kLanes<T>;
        Store<T>(accumulate ? hn::Add(Load<T>(to), sums[i][v]) : sums[i][v], to);
      }
    }
  }
}

template <typename T, int kVectors>
HWY_INLINE void MultiplyPanels(const BlockProduct<T>& p, int64_t panels) {
  static constexpr decltype(&MultiplyRows<T, 1, kVectors>) kByRows[kTileRows] = {
      MultiplyRows<T, 1, kVectors>, MultiplyRows<T, 2, kVectors>, MultiplyRows<T, 3, kVectors>,
      MultiplyRows<T, 4, kVectors>, MultiplyRows<T, 5, kVectors>, MultiplyRows<T, 6, kVectors>};
  for (int64_t row = 0, rows = 0; row < p.rows; row += rows) {
    // Fewer than four rows cannot hide the FMA latency, so the last two strips share evenly.
    const int64_t left = p.rows - row;
    rows = left <= kTileRows ? left : left < 2 * kTileRows ? (left + 1) / 2 : kTileRows;
    kByRows[rows - 1](p, row, panels);
  }
}

// A last panel that is no whole number of vectors, through padded copies of b and y.
template <typename T>
HWY_NOINLINE void MultiplyRaggedPanel(const BlockProduct<T>& p) {
  constexpr int64_t kWidth = kPanelWidth<T>;
  constexpr int64_t kRowsAtOnce = 8 * kTileRows;
  HWY_ALIGN T b[kMaxBlockDepth * kWidth];
  HWY_ALIGN T y[kRowsAtOnce * kWidth];
  for (int64_t l = 0; l < p.depth; ++l) {
    ForEachVector<T>(p.cols, [&](int64_t j, auto lanes) MATLANE_LAMBDA {
      Store<T>(lanes.Get(p.b[l] + j), b + l * kWidth + j);
    });
  }
  BlockProduct<T> part = p;
  part.b = {b, kWidth};
  part.y = {y, kWidth};
  part.accumulate = false;
  for (int64_t row = 0; row < p.rows; row += kRowsAtOnce) {
    part.rows = std::min(kRowsAtOnce, p.rows - row);
    part.a = p.a + row * p.a_row_stride;
    p.cols > kLanes<T> ? MultiplyPanels<T, 2>(part, 1) : MultiplyPanels<T, 1>(part, 1);
    for (int64_t i = 0; i < part.rows; ++i) {
      ForEachVector<T>(p.cols, [&](int64_t j, auto lanes) MATLANE_LAMBDA {
        const Vec<T> sum = Load<T>(part.y[i] + j);
        T* to = p.y[row + i] + j;
        lanes.Put(p.accumulate ? hn::Add(lanes.Get(to), sum) : sum, to);
      });
    }
  }
}

template <typename T>
void Multiply(const BlockProduct<T>& p) {
  const int64_t panels = p.cols / kPanelWidth<T>;
  if (panels > 0) MultiplyPanels<T, kTileVectors>(p, panels);
  if (p.cols % kPanelWidth<T> == 0) return;
  BlockProduct<T> last = p;
  last.cols = p.cols % kPanelWidth<T>;
  last.b.data += panels * p.b_panel_stride;
  last.y.data += panels * kPanelWidth<T>;
  last.cols == kLanes<T> ? MultiplyPanels<T, 1>(last, 1) : MultiplyRaggedPanel(last);
}

template <typename T>
void Pack(Rows<const T> b, int64_t depth, int64_t cols, int64_t panel_stride, T* panels) {
  for (int64_t l = 0; l < depth; ++l) {
    ForEachVector<T>(cols, [&](uint64_t j, auto lanes) MATLANE_LAMBDA {
      Store<T>(lanes.Get(b[l] + j), panels + j / kPanelWidth<T> * panel_stride +
                                        l * kPanelWidth<T> + j % kPanelWidth<T>);
    });
  }
}

template <typename T, typename S>
void DotsWith(const T* a, Source source, int64_t count, int64_t depth, T* y) {
  const Rows<const S> b = {static_cast<const S*>(source.data), source.stride};
  const S* lines[kDotsAtOnce];
  MATLANE_UNROLL for (int j = 0; j < kDotsAtOnce; ++j) lines[j] =
      b[std::min<int64_t>(j, count - 1)];
  DotTile<T, 1>(Rows<const T>{a}, lines, depth, {y});
}

template <typename T>
void Dots(const T* a, Source b, int64_t count, int64_t depth, T* y) {
  if constexpr (std::is_same_v<T, float>) {
    if (b.dtype == DType::kFloat16) return DotsWith<T, Float16>(a, b, count, depth, y);
    if (b.dtype == DType::kBFloat16) return DotsWith<T, BFloat16>(a, b, count, depth, y);
    if (b.dtype == DType::kInt8) return DotsWith<T, int8_t>(a, b, count, depth, y);
  }
  DotsWith<T, T>(a, b, count, depth, y);
}

template <typename T>
constexpr GemmKernels<T> kTable = {kPanelWidth<T>, Multiply<T>, Pack<T>, Dots<T>};

const GemmTables& Tables() {
  static constexpr GemmTables kTables = {kTable<double>, kTable<float>, kTable<int32_t>};
  return kTables;
}

HWY_INLINE int32_t Pair(int32_t first, int32_t second) { return (first & 0xffff) | (second << 16); }

template <typename S>
void PairColumnsOf(Source source, int64_t rows, int64_t cols, int32_t offset, Rows<int32_t> to) {
  const Rows<const S> from = {static_cast<const S*>(source.data), source.stride};
  for (int64_t i = 0; i < rows; ++i) {
    int64_t j = 0;
#if HWY_TARGET != HWY_SCALAR
    const Tag<int16_t> d16;
    for (; j + kLanes<int16_t> <= cols; j += kLanes<int16_t>) {
      const auto wide = hn::PromoteTo(d16, hn::LoadU(hn::Rebind<S, Tag<int16_t>>(), from[i] + j));
      Store<int32_t>(hn::BitCast(Tag<int32_t>(), hn::Sub(wide, Splat<int16_t>(offset))),
                     to[i] + j / 2);
    }
#endif
    for (; j < cols; j += 2) {
      to[i][j / 2] = Pair(from[i][j] - offset, j + 1 < cols ? from[i][j + 1] - offset : 0);
    }
  }
}

template <typename S>
void PairRowsOf(Source source, int64_t rows, int64_t cols, int32_t offset, Rows<int32_t> to) {
  const Rows<const S> from = {static_cast<const S*>(source.data), source.stride};
  const Tag<int32_t> d;
  const auto load = [&](const S* at) MATLANE_LAMBDA {
    return hn::Sub(hn::PromoteTo(d, hn::LoadU(hn::Rebind<S, Tag<int32_t>>(), at)), Splat(offset));
  };
  for (int64_t i = 0; i < rows; i += 2) {
    const bool paired = i + 1 < rows;
    int64_t j = 0;
    for (; paired && j + kLanes<int32_t> <= cols; j += kLanes<int32_t>) {
      const auto first = hn::And(load(from[i] + j), Splat(0xffff));
      Store<int32_t>(hn::Or(first, hn::ShiftLeft<16>(load(from[i + 1] + j))), to[i / 2] + j);
    }
    for (; j < cols; ++j) {
      to[i / 2][j] = Pair(from[i][j] - offset, paired ? from[i + 1][j] - offset : 0);
    }
  }
}

void PairColumnsOfAny(Source from, int64_t rows, int64_t cols, int32_t offset, Rows<int32_t> to) {
  const auto pair = from.dtype == DType::kInt8 ? PairColumnsOf<int8_t> : PairColumnsOf<uint8_t>;
  pair(from, rows, cols, offset, to);
}

void PairRowsOfAny(Source from, int64_t rows, int64_t cols, int32_t offset, Rows<int32_t> to) {
  const auto pair = from.dtype == DType::kInt8 ? PairRowsOf<int8_t> : PairRowsOf<uint8_t>;
  pair(from, rows, cols, offset, to);
}

}  // namespace
}  // namespace matlane::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace matlane::kernels::cpu {

HWY_EXPORT(Tables);
HWY_EXPORT(PairColumnsOfAny);
HWY_EXPORT(PairRowsOfAny);

const GemmTables& AllGemmKernels() { return HWY_DYNAMIC_DISPATCH(Tables)(); }

void PairColumns(Source from, int64_t rows, int64_t cols, int32_t offset, Rows<int32_t> to) {
  HWY_DYNAMIC_DISPATCH(PairColumnsOfAny)(from, rows, cols, offset, to);
}

void PairRows(Source from, int64_t rows, int64_t cols, int32_t offset, Rows<int32_t> to) {
  HWY_DYNAMIC_DISPATCH(PairRowsOfAny)(from, rows, cols, offset, to);
}

}  // namespace matlane::kernels::cpu
#endif
