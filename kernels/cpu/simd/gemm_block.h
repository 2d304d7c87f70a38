// Dense products of blocks that fit the cache.
//
// T is float, double or int32_t. An int32 operand holds two consecutive int16 terms in each
// element, so one step along `depth` adds two products; its sums wrap.

#ifndef MATLANE_KERNELS_CPU_SIMD_GEMM_BLOCK_H_
#define MATLANE_KERNELS_CPU_SIMD_GEMM_BLOCK_H_

#include "kernels/cpu/simd/lookahead.h"
#include "kernels/cpu/simd/types.h"

namespace matlane::kernels::cpu {

// The greatest depth of a BlockProduct or of SmallProducts.
inline constexpr int64_t kMaxBlockDepth = 256;

// How many lines of an operand are read side by side when it streams from memory.
inline constexpr int kLinesAtOnce = 8;

// y = a b, or y += a b.
template <typename T>
struct BlockProduct {
  int64_t rows = 0;
  int64_t cols = 0;
  int64_t depth = 0;
  Rows<const T> a;
  // With w the panel width, b(l, j) is b[l][j / w * b_panel_stride + j % w]. So b may be packed, or
  // be a plain matrix with a panel stride of w.
  Rows<const T> b;
  int64_t b_panel_stride = 0;
  // Whether the last panel's rows may be read up to a whole number of vectors.
  bool b_is_padded = false;
  Rows<T> y;
  bool accumulate = false;
  // If given, the result goes here, as a half type, and y is at most read. T must be float.
  Sink rounded;
};

// y = a b for each of `count` members, whose b fits the L1 cache.
template <typename T>
struct SmallProducts {
  int64_t count = 0;
  int64_t rows = 0;
  int64_t cols = 0;
  int64_t depth = 0;
  Rows<const T> a;
  Rows<const T> b;
  Rows<T> y;
  int64_t a_member_stride = 0;
  int64_t b_member_stride = 0;
  int64_t y_member_stride = 0;
};

template <typename T>
struct GemmKernels {
  int64_t panel_width;
  // Works through `ahead` meanwhile.
  void (*multiply)(const BlockProduct<T>& product, Lookahead& ahead);
  void (*multiply_small)(const SmallProducts<T>& products);
  // Copies `depth` rows of b into panels whose rows are contiguous.
  void (*pack)(Rows<const T> b, int64_t depth, int64_t cols, int64_t panel_stride, T* panels);
  // y[j] = dot(a, b[j]) for j < count, at most kLinesAtOnce, and y has room for that many. b holds
  // T, or for float a half type or int8.
  void (*dots)(const T* a, Source b, int64_t count, int64_t depth, T* y);
  // y += the sum of weights[l] * b[l] for l < count. b is as for `dots`.
  void (*add_rows)(const T* weights, Source b, int64_t count, int64_t cols, T* y);
};

using GemmTables = std::tuple<GemmKernels<double>, GemmKernels<float>, GemmKernels<int32_t>>;
const GemmTables& AllGemmKernels();

}  // namespace matlane::kernels::cpu

#endif  // MATLANE_KERNELS_CPU_SIMD_GEMM_BLOCK_H_
