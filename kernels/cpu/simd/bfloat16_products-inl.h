// The kernels of bfloat16_products.h, in portable vectors, so that the tests can run them on any
// processor. The file that includes this first defines MATLANE_PAIRS, the attributes of a kernel,
// and the instruction: AddPairProducts(a, b, sums).

#ifndef MATLANE_KERNELS_CPU_SIMD_BFLOAT16_PRODUCTS_INL_H_
#define MATLANE_KERNELS_CPU_SIMD_BFLOAT16_PRODUCTS_INL_H_

#include <algorithm>
#include <cstring>

#include "kernels/cpu/simd/bfloat16_products.h"
#include "tensor/sizes.h"

namespace matlane::kernels::cpu::pairs {

inline constexpr int64_t kLanes = sizeof(PairVector) / sizeof(uint32_t);
inline constexpr int64_t kWidth = PairBlock::kPanelWidth;
inline constexpr int kVectors = kWidth / kLanes;
inline constexpr int64_t kMostSteps = PairBlock::kMaxDepth / 2;
// Steps between two turns of the lookahead.
inline constexpr int64_t kRun = 8;

using HalfVector = uint16_t __attribute__((vector_size(32)));
using ElementVector = uint16_t __attribute__((vector_size(64)));

// Fills a vector with up to `count` elements, and zeros after them.
template <typename Vector, typename Element>
MATLANE_PAIRS static inline void LoadSome(const Element* from, int64_t count, Vector& to) {
  if (count * int64_t{sizeof(Element)} >= int64_t{sizeof(Vector)}) {
    std::memcpy(&to, from, sizeof(Vector));
    return;
  }
  Vector some = {};
  if (count > 0) std::memcpy(&some, from, count * sizeof(Element));
  to = some;
}

// Sets the lanes of `found` where an element is too small.
MATLANE_PAIRS static inline void MarkTiny(const PairVector& pairs, PairVector& found) {
  constexpr uint16_t kLeastBits = (127 - 56) << 7;
  const ElementVector sizes = reinterpret_cast<ElementVector>(pairs) & 0x7fff;
  found |= reinterpret_cast<PairVector>(sizes - 1 < kLeastBits - 1);
}

MATLANE_PAIRS static inline bool IsZero(const PairVector& v) {
  uint32_t any = 0;
  for (int i = 0; i < kLanes; ++i) any |= v[i];
  return any == 0;
}

MATLANE_PAIRS static bool Pack(Source b, int64_t depth, int64_t cols, PairBlock& to) {
  const Rows<const uint16_t> rows = {static_cast<const uint16_t*>(b.data), b.stride};
  to.depth = depth;
  to.cols = cols;
  PairVector tiny = {};
  uint32_t* out = to.panels;
  for (int64_t panel = 0; panel < cols; panel += kWidth) {
    for (int64_t l = 0; l < depth; l += 2) {
      for (int64_t col = panel; col < panel + kWidth; col += kLanes, out += kLanes) {
        const int64_t at = std::min(col, cols);
        HalfVector first;
        HalfVector second;
        LoadSome(rows[l] + at, cols - at, first);
        LoadSome(rows[std::min(l + 1, depth - 1)] + at, l + 1 < depth ? cols - at : 0, second);
        const PairVector pairs = __builtin_convertvector(first, PairVector) |
                                 __builtin_convertvector(second, PairVector) << 16;
        MarkTiny(pairs, tiny);
        std::memcpy(out, &pairs, sizeof(pairs));
      }
    }
  }
  return IsZero(tiny);
}

// kTileRows rows of a, of which `rows` count, by the panel at `col`.
MATLANE_PAIRS static void MultiplyPanel(const uint32_t* a, int64_t rows, const PairBlock& b,
                                        int64_t col, Rows<float> y, bool accumulate,
                                        Lookahead& ahead) {
  FloatVector sums[kTileRows][kVectors];
  MATLANE_UNROLL for (int n = 0; n < kTileRows * kVectors; ++n) {
    sums[n / kVectors][n % kVectors] = FloatVector{};
  }
  const int64_t steps = CeilDiv(b.depth, 2);
  const uint32_t* panel = b.panels + col * steps;
  for (int64_t step = 0; step < steps; ++step, panel += kWidth) {
    if (step % kRun == 0) ahead.Step();
    PairVector right[kVectors];
    MATLANE_UNROLL for (int v = 0; v < kVectors; ++v)
        LoadSome(panel + v * kLanes, kLanes, right[v]);
    MATLANE_UNROLL for (int i = 0; i < kTileRows; ++i) {
      const PairVector left = PairVector{} + a[i * kMostSteps + step];
      MATLANE_UNROLL for (int v = 0; v < kVectors; ++v) AddPairProducts(left, right[v], sums[i][v]);
    }
  }
  FloatVector results[kTileRows][kVectors];
  MATLANE_UNROLL for (int n = 0; n < kTileRows * kVectors; ++n) {
    results[n / kVectors][n % kVectors] = sums[n / kVectors][n % kVectors];
  }
  const int64_t cols = std::min(kWidth, b.cols - col);
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < cols; j += kLanes) {
      FloatVector sum;
      LoadSome(y[i] + j, accumulate ? cols - j : 0, sum);
      sum += results[i][j / kLanes];
      if (cols - j >= kLanes) {
        std::memcpy(y[i] + j, &sum, sizeof(sum));
      } else {
        for (int64_t lane = 0; lane < cols - j; ++lane) y[i][j + lane] = sum[lane];
      }
    }
  }
}

MATLANE_PAIRS static bool Multiply(Source a, int64_t rows, const PairBlock& b, Rows<float> y,
                                   bool accumulate, Lookahead& ahead) {
  static_assert(PairBlock::kMaxRows % kTileRows == 0);
  const Rows<const uint16_t> left = {static_cast<const uint16_t*>(a.data), a.stride};
  const int64_t strips = CeilDiv(rows, kTileRows);
  alignas(64) uint32_t terms[PairBlock::kMaxRows * kMostSteps];
  PairVector tiny = {};
  for (int64_t i = 0; i < strips * kTileRows; ++i) {
    for (int64_t l = 0; l < b.depth; l += 2 * kLanes) {
      PairVector pairs;
      LoadSome(left[std::min(i, rows - 1)] + l, b.depth - l, pairs);
      MarkTiny(pairs, tiny);
      std::memcpy(terms + i * kMostSteps + l / 2, &pairs, sizeof(pairs));
    }
  }
  if (!IsZero(tiny)) return false;
  ahead.SpreadOver(strips * CeilDiv(b.cols, kWidth) * (b.depth / 2 / kRun));
  for (int64_t row = 0; row < rows; row += kTileRows) {
    for (int64_t col = 0; col < b.cols; col += kWidth) {
      MultiplyPanel(terms + row * kMostSteps, std::min<int64_t>(kTileRows, rows - row), b, col,
                    y.From(row, col), accumulate, ahead);
    }
  }
  return true;
}

static constexpr BFloat16Kernels kKernels = {Pack, Multiply};

}  // namespace matlane::kernels::cpu::pairs

#endif  // MATLANE_KERNELS_CPU_SIMD_BFLOAT16_PRODUCTS_INL_H_
