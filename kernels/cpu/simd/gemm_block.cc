#include "kernels/cpu/simd/gemm_block.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/gemm_block.cc"
#include "hwy/foreach_target.h"
// Must follow foreach_target.h, which compiles this file once per target.
#include "kernels/cpu/simd/register_tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace matlane::kernels::cpu::HWY_NAMESPACE {
namespace {

// The height of the next strip. A short one cannot hide the latency of a multiply-add, so the last
// three share evenly.
template <int64_t kMost>
HWY_INLINE int64_t StripRows(uint64_t left) {
  if (left >= 3 * kMost) return kMost;
  return left <= kMost ? left : left <= 2 * kMost ? (left + 1) / 2 : (left + 2) / 3;
}

template <typename S>
HWY_NOINLINE void RoundRows(Rows<const float> from, int64_t rows, int64_t cols, Rows<S> to) {
  for (int64_t i = 0; i < rows; ++i) {
    ForEachVector<float>(cols, [&](int64_t j, auto lanes) MATLANE_LAMBDA {
      lanes.Put(Load<float>(from[i] + j), to[i] + j);
    });
  }
}

// Writes part of p.rounded from sums whose rows are padded.
template <typename T>
HWY_INLINE void Round(const BlockProduct<T>& p, int64_t row, int64_t col, int64_t rows,
                      int64_t cols, Rows<const T> sums) {
  if constexpr (std::is_same_v<T, float>) {
    const int64_t stride = p.rounded.stride;
    const int64_t at = row * stride + col;
    if (p.rounded.dtype == DType::kFloat16) {
      RoundRows<Float16>(sums, rows, cols, {static_cast<Float16*>(p.rounded.data) + at, stride});
    } else {
      RoundRows<BFloat16>(sums, rows, cols, {static_cast<BFloat16*>(p.rounded.data) + at, stride});
    }
  }
}

// kRows rows of the product from `row` on, across `panels` panels of kVectors vectors.
template <typename T, int kRows, int kVectors>
HWY_NOINLINE void MultiplyRows(const BlockProduct<T>& p, int64_t row, int64_t panels,
                               Lookahead& ahead) {
  const Rows<const T> a = p.a.From(row);
  Rows<const T> b = p.b;
  const bool rounds = std::is_same_v<T, float> && p.rounded.data != nullptr;
  for (int64_t col = 0; col < panels * kPanelWidth<T>; col += kPanelWidth<T>) {
    const Rows<T> y = p.y.From(row, col);
    // Either half type, as far as addresses go.
    const auto halves =
        rounds
            ? Rows<Float16>{static_cast<Float16*>(p.rounded.data), p.rounded.stride}.From(row, col)
            : Rows<Float16>();
    if (rounds) PrefetchTile<kRows, kVectors * kLanes<T>>(halves);
    if (!rounds || p.accumulate) PrefetchTile<kRows, kVectors * kLanes<T>>(y);

    RegisterTile<T, kRows, kVectors> tile;
    tile.Multiply(a, b, p.depth, [&]() MATLANE_LAMBDA { ahead.Step(); });
    b.data += p.b_panel_stride;
    if (p.accumulate) tile.Add(y);

    if constexpr (std::is_same_v<T, float> && kHasFloat16Instructions) {
      if (rounds && p.rounded.dtype == DType::kFloat16) {
        tile.StoreTo(halves);
        continue;
      }
    }
    HWY_ALIGN T unrounded[kRows * kPanelWidth<T>];
    const Rows<T> to = rounds ? Rows<T>{unrounded, kPanelWidth<T>} : y;
    tile.StoreTo(to);
    if (rounds) Round<T>(p, row, col, kRows, kVectors * kLanes<T>, to);
  }
}

template <typename T, int kVectors>
HWY_INLINE void MultiplyPanels(const BlockProduct<T>& p, int64_t panels, Lookahead& ahead) {
  static constexpr decltype(&MultiplyRows<T, 1, kVectors>) kByRows[kTileRows] = {
      MultiplyRows<T, 1, kVectors>, MultiplyRows<T, 2, kVectors>, MultiplyRows<T, 3, kVectors>,
      MultiplyRows<T, 4, kVectors>, MultiplyRows<T, 5, kVectors>, MultiplyRows<T, 6, kVectors>};
  for (int64_t row = 0, rows = 0; row < p.rows; row += rows) {
    rows = StripRows<kTileRows>(p.rows - row);
    kByRows[rows - 1](p, row, panels, ahead);
  }
}

// A last panel of less than two vectors, and no whole number of them, through padded copies of b
// and y.
template <typename T>
HWY_NOINLINE void MultiplyRaggedPanel(const BlockProduct<T>& p, Lookahead& ahead) {
  constexpr int64_t kWidth = 2 * kLanes<T>;
  constexpr int64_t kRowsAtOnce = 8 * kTileRows;
  HWY_ALIGN T b[kMaxBlockDepth * kWidth];
  HWY_ALIGN T y[kRowsAtOnce * kWidth];
  BlockProduct<T> part = p;
  if (!p.b_is_padded) {
    for (int64_t l = 0; l < p.depth; ++l) {
      ForEachVector<T>(p.cols, [&](int64_t j, auto lanes) MATLANE_LAMBDA {
        Store<T>(lanes.Get(p.b[l] + j), b + l * kWidth + j);
      });
    }
    part.b = {b, kWidth};
  }
  part.y = {y, kWidth};
  part.accumulate = false;
  part.rounded = {};
  for (int64_t row = 0; row < p.rows; row += kRowsAtOnce) {
    part.rows = std::min(kRowsAtOnce, p.rows - row);
    part.a = p.a.From(row);
    p.cols > kLanes<T> ? MultiplyPanels<T, 2>(part, 1, ahead)
                       : MultiplyPanels<T, 1>(part, 1, ahead);
    for (int64_t i = 0; i < part.rows; ++i) {
      ForEachVector<T>(p.cols, [&](int64_t j, auto lanes) MATLANE_LAMBDA {
        Vec<T> sum = Load<T>(part.y[i] + j);
        T* to = p.y[row + i] + j;
        if (p.accumulate) sum = hn::Add(lanes.Get(to), sum);
        p.rounded.data != nullptr ? Store<T>(sum, part.y[i] + j) : lanes.Put(sum, to);
      });
    }
    if (p.rounded.data != nullptr) Round<T>(p, row, 0, part.rows, p.cols, part.y);
  }
}

template <typename T>
HWY_NOINLINE void MultiplyLastPanel(BlockProduct<T> p, Lookahead& ahead) {
  const auto skip = [&p](int64_t cols, int64_t b_elements) {
    p.cols -= cols;
    p.b.data += b_elements;
    p.y.data += cols;
    if (p.rounded.data != nullptr) p.rounded = p.rounded.From(0, cols);
  };
  const int64_t panels = p.cols / kPanelWidth<T>;
  skip(panels * kPanelWidth<T>, panels * p.b_panel_stride);
  if (p.cols >= 2 * kLanes<T>) {
    MultiplyPanels<T, 2>(p, 1, ahead);
    skip(2 * kLanes<T>, 2 * kLanes<T>);
    if (p.cols == 0) return;
  }
  p.cols == kLanes<T> ? MultiplyPanels<T, 1>(p, 1, ahead) : MultiplyRaggedPanel(p, ahead);
}

template <typename T>
void Multiply(const BlockProduct<T>& p, Lookahead& ahead) {
  const int64_t panels = p.cols / kPanelWidth<T>;
  ahead.SpreadOver((p.rows + kTileRows - 1) / kTileRows * std::max<int64_t>(panels, 1) *
                   (p.depth / kRun));
  if (panels > 0) MultiplyPanels<T, kTileVectors>(p, panels, ahead);
  if (p.cols % kPanelWidth<T> != 0) MultiplyLastPanel(p, ahead);
}

template <typename T, int kRows, int kVectors, typename EachRun>
HWY_INLINE void MultiplySmallStrip(const SmallProducts<T>& p, const T* a, const T* b, T* y,
                                   EachRun each_run) {
  constexpr int64_t kWidth = kVectors * kLanes<T>;
  for (const T* end = y + p.cols; y != end; y += kWidth, b += kWidth) {
    RegisterTile<T, kRows, kVectors> tile;
    tile.Multiply({a, p.a.stride}, {b, p.b.stride}, p.depth, each_run);
    tile.StoreTo(Rows<T>{y, p.y.stride});
  }
}

// Makes no call for a member or a strip. It takes whole tiles across, and eight rows or more, which
// leave no strip shorter than two thirds of a tile. Strips taller than kTileRows must all be whole.
template <typename T, int kMost, int kVectors>
HWY_NOINLINE void MultiplySmallBy(const SmallProducts<T>& p) {
  constexpr int64_t kLine = 64 / sizeof(T);
  // Two members must fit the L1 cache.
  constexpr int64_t kLargestFetched = 4096 / sizeof(T);
  const int64_t runs =
      (p.rows + kMost - 1) / kMost * (p.cols / (kVectors * kLanes<T>)) * (p.depth / kRun);
  const int64_t size = std::min({p.rows * p.depth, p.depth * p.cols, p.rows * p.cols});
  const int64_t fetched_per_run = p.count == 1 || runs == 0 || size > kLargestFetched
                                      ? 0
                                      : (size / kLine + runs - 1) / runs * kLine;
  for (int64_t member = 0; member < p.count; ++member) {
    const T* a = p.a.data + member * p.a_member_stride;
    const T* b = p.b.data + member * p.b_member_stride;
    T* y = p.y.data + member * p.y_member_stride;
    const T* const next_a = a + p.a_member_stride;
    const T* const next_b = b + p.b_member_stride;
    const T* const next_y = y + p.y_member_stride;
    // Each run of steps requests its share of the next member. The hardware stops at a page's end.
    int64_t line = 0;
    const auto fetch_next = [&]() MATLANE_LAMBDA {
      for (const int64_t end = line + fetched_per_run; line < end; line += kLine) {
        __builtin_prefetch(next_a + line);
        __builtin_prefetch(next_b + line);
        __builtin_prefetch(next_y + line);
      }
    };
    for (int64_t left = p.rows, rows = 0; left > 0; left -= rows) {
      rows = StripRows<kMost>(left);
      if (kMost > kTileRows || rows == kMost) {
        MultiplySmallStrip<T, kMost, kVectors>(p, a, b, y, fetch_next);
      } else if (kMost < kTileRows || rows == kMost - 1) {
        MultiplySmallStrip<T, kMost - 1, kVectors>(p, a, b, y, fetch_next);
      } else {
        MultiplySmallStrip<T, kMost - 2, kVectors>(p, a, b, y, fetch_next);
      }
      a += rows * p.a.stride;
      y += rows * p.y.stride;
    }
  }
}

template <typename T>
void MultiplySmall(const SmallProducts<T>& p) {
  if constexpr (std::is_floating_point_v<T>) {
    const auto fits = [&p](int vectors) {
      return p.rows >= 8 && p.cols % (vectors * kLanes<T>) == 0;
    };
    if constexpr (kHasWideVectors) {
      if (fits(4)) return MultiplySmallBy<T, 6, 4>(p);
      if (fits(2) && p.rows % 8 == 0) return MultiplySmallBy<T, 8, 2>(p);
      if (fits(1) && p.rows % 8 == 0) return MultiplySmallBy<T, 8, 1>(p);
    } else {
      // Three rows of four vectors need one load less for each step than six of two do.
      if (fits(4)) return MultiplySmallBy<T, 3, 4>(p);
      if (fits(2)) return MultiplySmallBy<T, 6, 2>(p);
    }
  }
  BlockProduct<T> block = {p.rows, p.cols, p.depth, p.a, p.b, kPanelWidth<T>, false, p.y};
  Lookahead nothing;
  for (int64_t member = 0; member < p.count; ++member) {
    block.a.data = p.a.data + member * p.a_member_stride;
    block.b.data = p.b.data + member * p.b_member_stride;
    block.y.data = p.y.data + member * p.y_member_stride;
    Multiply(block, nothing);
  }
}

template <typename T>
void Pack(Rows<const T> b, int64_t depth, int64_t cols, int64_t panel_stride, T* panels) {
  constexpr int64_t kWidth = kPanelWidth<T>;
  for (; cols >= kWidth; cols -= kWidth, b.data += kWidth, panels += panel_stride) {
    for (int64_t l = 0; l < depth; ++l) {
      MATLANE_UNROLL for (int64_t j = 0; j < kWidth; j += kLanes<T>) {
        Store<T>(Load<T>(b[l] + j), panels + l * kWidth + j);
      }
    }
  }
  for (int64_t l = 0; l < depth && cols > 0; ++l) {
    ForEachVector<T>(cols, [&](int64_t j, auto lanes) MATLANE_LAMBDA {
      Store<T>(lanes.Get(b[l] + j), panels + l * kWidth + j);
    });
  }
}

// Like VisitDType, for an operand that `dots` or `add_rows` reads.
template <typename T, typename Visitor>
auto VisitStreamed(DType dtype, Visitor visitor) {
  if constexpr (std::is_same_v<T, float>) {
    if (dtype == DType::kFloat16) return visitor(Float16{});
    if (dtype == DType::kBFloat16) return visitor(BFloat16{});
    if (dtype == DType::kInt8) return visitor(int8_t{});
  }
  return visitor(T{});
}

template <typename T, typename S>
void AddRowsOf(const T* weights, Source source, int64_t count, int64_t cols, T* y) {
  const Rows<const S> b = {static_cast<const S*>(source.data), source.stride};
  ForEachRun<T, 4>(cols, [&]<int kVectors>(int64_t j, auto lanes) MATLANE_LAMBDA {
    Vec<T> sums[kVectors];
    MATLANE_UNROLL for (int v = 0; v < kVectors; ++v) sums[v] = Splat<T>(0);
    for (int64_t l = 0; l < count; ++l) {
      MATLANE_UNROLL for (int v = 0; v < kVectors; ++v) {
        sums[v] = MultiplyAdd<T>(Splat(weights[l]), lanes.Get(b[l] + j + v * kLanes<T>), sums[v]);
      }
    }
    MATLANE_UNROLL for (int v = 0; v < kVectors; ++v) {
      T* to = y + j + v * kLanes<T>;
      lanes.Put(hn::Add(lanes.Get(to), sums[v]), to);
    }
  });
}

template <typename T>
void AddRows(const T* weights, Source b, int64_t count, int64_t cols, T* y) {
  VisitStreamed<T>(b.dtype, []<typename S>(S) { return &AddRowsOf<T, S>; })(weights, b, count, cols,
                                                                            y);
}

template <typename T, typename S>
void DotsWith(const T* a, Source source, int64_t count, int64_t depth, T* y) {
  const Rows<const S> b = {static_cast<const S*>(source.data), source.stride};
  const S* lines[kLinesAtOnce];
  MATLANE_UNROLL for (int j = 0; j < kLinesAtOnce; ++j) lines[j] =
      b[std::min<int64_t>(j, count - 1)];
  DotTile<T, 1>(Rows<const T>{a}, lines, depth, {y});
}

template <typename T>
void Dots(const T* a, Source b, int64_t count, int64_t depth, T* y) {
  VisitStreamed<T>(b.dtype, []<typename S>(S) { return &DotsWith<T, S>; })(a, b, count, depth, y);
}

template <typename T>
constexpr GemmKernels<T> kTable = {kPanelWidth<T>, Multiply<T>, MultiplySmall<T>,
                                   Pack<T>,        Dots<T>,     AddRows<T>};

const GemmTables& Tables() {
  static constexpr GemmTables kTables = {kTable<double>, kTable<float>, kTable<int32_t>};
  return kTables;
}

}  // namespace
}  // namespace matlane::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace matlane::kernels::cpu {

HWY_EXPORT(Tables);

const GemmTables& AllGemmKernels() { return HWY_DYNAMIC_DISPATCH(Tables)(); }

}  // namespace matlane::kernels::cpu
#endif
