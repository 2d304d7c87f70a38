#include "kernels/cpu/simd/panels.h"

#include <bit>

#include "kernels/cpu/simd/lookahead.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/panels.cc"
#include "hwy/foreach_target.h"
// Must follow foreach_target.h, which compiles this file once per target.
#include "kernels/cpu/simd/strips-inl.h"

HWY_BEFORE_NAMESPACE();
namespace matlane::kernels::cpu::HWY_NAMESPACE {
namespace {

// Twelve sums, three rows of a and one of b are all the registers that AVX2 has. The width is
// kVectors vectors, unless that is 0.
template <int kRows, int kVectors, typename T>
HWY_INLINE void DotsOfTile(Rows<const T> a, const T* const (&b)[4], int64_t width, Rows<T> y) {
  Vec<T> sums[kRows][4];
  const auto add = [&](auto load, bool first) MATLANE_LAMBDA {
    Vec<T> left[kRows];
    MATLANE_UNROLL for (int i = 0; i < kRows; ++i) left[i] = load(a[i]);
    MATLANE_UNROLL for (int j = 0; j < 4; ++j) {
      const Vec<T> right = load(b[j]);
      MATLANE_UNROLL for (int i = 0; i < kRows; ++i) {
        sums[i][j] = first ? hn::Mul(left[i], right) : hn::MulAdd(left[i], right, sums[i][j]);
      }
    }
  };
  const auto add_whole = [&](int64_t l, bool first) MATLANE_LAMBDA {
    add([l](const T* row) MATLANE_LAMBDA { return Load<T>(row + l); }, first);
  };
  const int64_t last = width - kLanes<T>;
  if constexpr (kVectors > 0) {
    MATLANE_UNROLL for (int v = 0; v < kVectors; ++v) add_whole(v * kLanes<T>, v == 0);
  } else if (HWY_UNLIKELY(last < 0)) {
    add([&](const T* row) MATLANE_LAMBDA { return LoadFirst<T>(row, width); }, true);
  } else {
    // The last vector goes first, while there is a register for its mask.
    const Vec<T> new_lanes = NewLanesOfLast<T>(width);
    add([&](const T* row) MATLANE_LAMBDA { return hn::And(new_lanes, Load<T>(row + last)); }, true);
    for (int64_t l = 0; l < last; l += kLanes<T>) add_whole(l, false);
  }
  MATLANE_UNROLL for (int i = 0; i < kRows; ++i) StoreFourSums<T>(sums[i], y[i]);
}

template <int kVectors, typename T>
HWY_NOINLINE void DotsOfTiles(Panel panel, Rows<const T> a, const T* const* b, int64_t width,
                              T* dots) {
  const Rows<T> y = {dots, Panel::kMaxColumns};
  Lookahead none;
  Lookahead& ahead = panel.lookahead != nullptr ? *panel.lookahead : none;
  // A window's first panel is about half gaps.
  ahead.SpreadOver(panel.rows * panel.cols / 24);
  for (int64_t j = 0; j < panel.cols; j += 4) {
    const T* right[4];
    MATLANE_UNROLL for (int i = 0; i < 4; ++i) right[i] = b[std::min(j + i, panel.cols - 1)];
    int64_t row = 0;
    int64_t end = panel.rows;
    if (panel.masks != nullptr) {
      const uint64_t these = uint64_t{15} << j;
      while (row < end && (panel.masks[row] & these) == 0) ++row;
      while (row < end && (panel.masks[end - 1] & these) == 0) --end;
    }
    for (; end - row >= 3 && end - row != 4; row += 3) {
      ahead.Step();
      DotsOfTile<3, kVectors>(a.From(row), right, width, y.From(row, j));
    }
    for (; end - row >= 2; row += 2)
      DotsOfTile<2, kVectors>(a.From(row), right, width, y.From(row, j));
    if (row < end) DotsOfTile<1, kVectors>(a.From(row), right, width, y.From(row, j));
  }
}

template <typename T>
void DotsOfPanel(Panel panel, Rows<const T> a, const T* const* b, int64_t width, T* dots) {
  if (width == 0) return std::fill(dots, dots + panel.rows * Panel::kMaxColumns, 0);
  // The usual size of a head.
  constexpr int kUnrolled = std::clamp<int>(64 / kLanes<T>, 4, 8);
  const auto run = width == kUnrolled * kLanes<T> ? DotsOfTiles<kUnrolled, T> : DotsOfTiles<0, T>;
  run(panel, a, b, width, dots);
}

// Rows of a panel whose sums are in registers together, and the columns that they span.
template <typename T, int kRows>
struct Tile {
  const T* weights[kRows];
  T* y[kRows];
  int64_t first;
  int64_t end;
};

constexpr int kRowsOfTile = 4;
constexpr int kVectorsOfTile = kHasWideVectors ? 6 : 3;
constexpr int kVectorsOfRow = kHasAvx2 ? 8 : 3;

// A tile may name a row several times, since all of y is read before any is written.
template <int kVectors, typename T, int kRows>
HWY_NOINLINE void AddStrip(const Tile<T, kRows>* tiles, int64_t count, const T* const* b,
                           Strip strip, Lookahead& ahead) {
  const auto at = [strip](int v)
                      MATLANE_LAMBDA { return strip.first + strip.Offset<T, kVectors>(v); };
  for (const Tile<T, kRows>* tile = tiles; tile < tiles + count; ++tile) {
    ahead.Step();
    Vec<T> sums[kRows][kVectors];
    const T* weights[kRows];
    MATLANE_UNROLL for (int i = 0; i < kRows; ++i) {
      weights[i] = tile->weights[i];
      MATLANE_UNROLL for (int v = 0; v < kVectors; ++v) sums[i][v] = Load<T>(tile->y[i] + at(v));
    }
    for (int64_t j = tile->first, end = tile->end; j < end; ++j) {
      const T* const row = b[j] + strip.first;
      Vec<T> x[kVectors];
      MATLANE_UNROLL for (int v = 0; v < kVectors; ++v) {
        x[v] = Load<T>(row + strip.Offset<T, kVectors>(v));
      }
      MATLANE_UNROLL for (int i = 0; i < kRows; ++i) {
        const Vec<T> weight = Splat(weights[i][j]);
        MATLANE_UNROLL for (int v = 0; v < kVectors; ++v) {
          sums[i][v] = hn::MulAdd(weight, x[v], sums[i][v]);
        }
      }
    }
    MATLANE_UNROLL for (int i = 0; i < kRows; ++i) {
      T* const y = tile->y[i];
      MATLANE_UNROLL for (int v = 0; v < kVectors; ++v) Store<T>(sums[i][v], y + at(v));
    }
  }
}

template <int kMostVectors, typename T, int kRows>
HWY_INLINE void AddTiles(const Tile<T, kRows>* tiles, int64_t count, const T* const* b,
                         int64_t width, Lookahead& ahead) {
  if (count == 0) return;
  ForEachEvenStrip<T>(width, kMostVectors, 1, [&](Strip strip) MATLANE_LAMBDA {
    WithConstant<kMostVectors>(strip.vectors, [&]<int kVectors>() MATLANE_LAMBDA {
      AddStrip<kVectors>(tiles, count, b, strip, ahead);
    });
  });
}

// With the panel's columns in the lanes, since a row of b would not fill them.
template <typename T>
void AddFewColumns(Panel panel, const T* weights, const T* const* b, int64_t width, Rows<T> y) {
  for (int64_t l = 0; l < width; ++l) {
    HWY_ALIGN T column[Panel::kMaxColumns];
    for (int64_t j = 0; j < panel.cols; ++j) column[j] = b[j][l];
    for (int64_t row = 0; row < panel.rows; row += 4) {
      const T* rows[4];
      MATLANE_UNROLL for (int i = 0; i < 4; ++i) {
        rows[i] = weights + std::min(row + i, panel.rows - 1) * Panel::kMaxColumns;
      }
      T sums[4];
      DotTile<T, 1>(Rows<const T>{column}, rows, panel.cols, Rows<T>{sums});
      for (int64_t i = row; i < std::min(row + 4, panel.rows); ++i) y[i][l] += sums[i - row];
    }
  }
}

template <typename T>
void AddWeighted(Panel panel, const T* weights, const T* const* b, int64_t width, Rows<T> y) {
  if (width < kLanes<T>) return AddFewColumns(panel, weights, b, width, y);
  Tile<T, kRowsOfTile> tiles[Panel::kMaxRows / kRowsOfTile];
  Tile<T, 1> rows[Panel::kMaxRows];
  int64_t tile_count = 0;
  int64_t row_count = 0;
  const auto span_of = [](uint64_t mask) { return std::bit_width(mask >> std::countr_zero(mask)); };
  for (int64_t top = 0; top < panel.rows; top += kRowsOfTile) {
    const int64_t bottom = std::min(panel.rows, top + kRowsOfTile);
    uint64_t any = 0;
    int64_t spans = 0;
    for (int64_t i = top; i < bottom; ++i) {
      const uint64_t mask = panel.MaskOf(i);
      any |= mask;
      spans += mask != 0 ? span_of(mask) : 0;
    }
    if (any == 0) continue;
    // A tile takes about as long as two of its rows alone.
    if (spans > 2 * static_cast<int64_t>(span_of(any))) {
      Tile<T, kRowsOfTile>& tile = tiles[tile_count++];
      tile.first = std::countr_zero(any);
      tile.end = std::bit_width(any);
      for (int64_t i = 0; i < kRowsOfTile; ++i) {
        const int64_t row = std::min(top + i, bottom - 1);
        tile.weights[i] = weights + row * Panel::kMaxColumns;
        tile.y[i] = y[row];
      }
      continue;
    }
    for (int64_t i = top; i < bottom; ++i) {
      const uint64_t mask = panel.MaskOf(i);
      if (mask == 0) continue;
      rows[row_count++] = {{weights + i * Panel::kMaxColumns},
                           {y[i]},
                           std::countr_zero(mask),
                           static_cast<int64_t>(std::bit_width(mask))};
    }
  }
  Lookahead none;
  Lookahead& ahead = panel.lookahead != nullptr ? *panel.lookahead : none;
  ahead.SpreadOver(tile_count * (1 + (width - 1) / (kVectorsOfTile * kLanes<T>)) +
                   row_count * (1 + (width - 1) / (kVectorsOfRow * kLanes<T>)));
  AddTiles<kVectorsOfTile>(tiles, tile_count, b, width, ahead);
  AddTiles<kVectorsOfRow>(rows, row_count, b, width, ahead);
}

template <typename T>
constexpr PanelKernels<T> kTable = {DotsOfPanel<T>, AddWeighted<T>};

const PerArithmeticType<PanelKernels>& Tables() {
  static constexpr std::tuple kTables = {kTable<double>, kTable<float>};
  return kTables;
}

}  // namespace
}  // namespace matlane::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace matlane::kernels::cpu {

HWY_EXPORT(Tables);

const PerArithmeticType<PanelKernels>& AllPanelKernels() { return HWY_DYNAMIC_DISPATCH(Tables)(); }

}  // namespace matlane::kernels::cpu
#endif
