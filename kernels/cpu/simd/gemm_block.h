// Dense products of blocks that fit the cache.
//
// T is float, double or int32_t. An int32 operand holds two consecutive int16 terms in each
// element, so one step along `depth` adds two products; its sums wrap.

#ifndef MATLANE_KERNELS_CPU_SIMD_GEMM_BLOCK_H_
#define MATLANE_KERNELS_CPU_SIMD_GEMM_BLOCK_H_

#include "kernels/cpu/simd/types.h"

namespace matlane::kernels::cpu {

// The deepest block that GemmKernels::multiply takes.
inline constexpr int64_t kMaxBlockDepth = 256;

inline constexpr int kDotsAtOnce = 8;

// y = a b, or y += a b.
template <typename T>
struct BlockProduct {
  int64_t rows = 0;
  int64_t cols = 0;
  int64_t depth = 0;
  // a(i, l) is a[i * a_row_stride + l * a_depth_stride].
  const T* a = nullptr;
  int64_t a_row_stride = 0;
  int64_t a_depth_stride = 0;
  // With w the panel width, b(l, j) is b[l][j / w * b_panel_stride + j % w]. So b may be packed, or
  // be a plain matrix with a panel stride of w.
  Rows<const T> b;
  int64_t b_panel_stride = 0;
  Rows<T> y;
  bool accumulate = false;
};

template <typename T>
struct GemmKernels {
  int64_t panel_width;
  void (*multiply)(const BlockProduct<T>& product);
  // Copies `depth` rows of b into panels whose rows are contiguous.
  void (*pack)(Rows<const T> b, int64_t depth, int64_t cols, int64_t panel_stride, T* panels);
  // y[j] = dot(a, b[j]) for j < count, at most kDotsAtOnce, and y has room for that many. b holds
  // T, or for float a half type or int8.
  void (*dots)(const T* a, Source b, int64_t count, int64_t depth, T* y);
};

using GemmTables = std::tuple<GemmKernels<double>, GemmKernels<float>, GemmKernels<int32_t>>;
const GemmTables& AllGemmKernels();

// Both give pairs of int16 from int8 or uint8 elements less `offset`, with zero as the partner of
// a last odd one. `rows` and `cols` count the elements of `from`.
// to[i][j] = {from[i][2j], from[i][2j + 1]}.
void PairColumns(Source from, int64_t rows, int64_t cols, int32_t offset, Rows<int32_t> to);
// to[i][j] = {from[2i][j], from[2i + 1][j]}.
void PairRows(Source from, int64_t rows, int64_t cols, int32_t offset, Rows<int32_t> to);

}  // namespace matlane::kernels::cpu

#endif  // MATLANE_KERNELS_CPU_SIMD_GEMM_BLOCK_H_
