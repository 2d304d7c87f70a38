// A product's operands, and how parts of them are read in the type of the arithmetic.

#ifndef MATLANE_KERNELS_CPU_GEMM_OPERAND_H_
#define MATLANE_KERNELS_CPU_GEMM_OPERAND_H_

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "kernels/cpu/simd/convert.h"
#include "kernels/cpu/simd/lookahead.h"
#include "kernels/primitives.h"

namespace matlane::kernels::cpu {

// Rows of a that lie a multiple of this many bytes apart evict each other from the L1 cache.
inline constexpr int64_t kAliasingBytes = 2048;

// A stride for copied rows of `length` elements of `size` bytes: an odd number of cache lines.
constexpr int64_t UnaliasedStride(int64_t length, int64_t size) {
  const int64_t line = 64 / size;
  return ((length + line - 1) / line | 1) * line;
}

// a or b. Its "outer" index is a's row or b's column, and "depth" is the index that is summed over.
struct Operand {
  // Whether each contiguous line runs along the depth, at one outer index, or the other way.
  bool along_depth = false;
  Source lines;
  // Subtracted from 8-bit elements.
  int32_t offset = 0;

  Operand From(int64_t outer, int64_t depth) const {
    return {along_depth, along_depth ? lines.From(outer, depth) : lines.From(depth, outer), offset};
  }

  // Queues the first `outer` by `depth` elements.
  void Prefetch(int64_t outer, int64_t depth, Lookahead& ahead) const {
    ahead.Add(lines, along_depth ? outer : depth, along_depth ? depth : outer);
  }
};

inline Operand OperandOf(const MatrixView& view, int64_t member, bool along_depth, bool by_rows,
                         int32_t offset) {
  const Source lines = {view.data, view.dtype, by_rows ? view.row_stride : view.col_stride};
  return {along_depth, lines.From(0, member * view.batch_stride), offset};
}

inline Operand LeftOf(const GemmGroup& g, int64_t member) {
  const bool by_rows = g.a.col_stride == 1;
  return OperandOf(g.a, member, by_rows, by_rows, g.offset_a);
}

inline Operand RightOf(const GemmGroup& g, int64_t member) {
  const bool by_rows = g.b.col_stride == 1 && !(g.n == 1 && g.b.row_stride == 1);
  return OperandOf(g.b, member, !by_rows, by_rows, g.offset_b);
}

inline DType ArithmeticOf(const GemmGroup& g) {
  // Up to this depth, sums of products of 8-bit operands less their offsets fit in 32 bits.
  constexpr int64_t kDeepestExactSum = INT32_MAX / (255 * 255);
  if (g.y.dtype == DType::kFloat64 || g.y.dtype == DType::kInt32) return g.y.dtype;
  const bool integers = !IsFloat(g.a.dtype) && !IsFloat(g.b.dtype);
  return integers && g.k <= kDeepestExactSum ? DType::kInt32 : DType::kFloat32;
}

template <typename Visitor>
auto VisitArithmetic(const GemmGroup& g, Visitor visitor) {
  const DType dtype = ArithmeticOf(g);
  if (dtype == DType::kFloat64) return visitor(double{});
  return dtype == DType::kFloat32 ? visitor(float{}) : visitor(int32_t{});
}

// How many terms of a sum one element of T holds.
template <typename T>
inline constexpr int64_t kTermsPerStep = std::is_integral_v<T> ? 2 : 1;

template <typename T>
constexpr int64_t StepsFor(int64_t depth) {
  return (depth + kTermsPerStep<T> - 1) / kTermsPerStep<T>;
}

// A copy of part of an operand, as T. It keeps the operand's orientation, and is contiguous unless
// `to` has a stride.
template <typename T>
Rows<const T> Convert(const Operand& from, int64_t outer, int64_t depth, Rows<T> to) {
  if (to.stride == 0) to.stride = from.along_depth ? StepsFor<T>(depth) : outer;
  const int64_t lines = from.along_depth ? outer : depth;
  const int64_t length = from.along_depth ? depth : outer;
  if constexpr (std::is_integral_v<T>) {
    (from.along_depth ? PairColumns : PairRows)(from.lines, lines, length, from.offset, to);
  } else {
    Converters<T>().widen(from.lines, lines, length, from.offset, to);
  }
  return to;
}

// Part of an operand as T: in place if it is T already, or else converted into `buffer`.
template <typename T>
Rows<const T> Read(const Operand& from, int64_t outer, int64_t depth, T* buffer) {
  if (from.lines.dtype != kDTypeOf<T>) return Convert<T>(from, outer, depth, {buffer});
  return {static_cast<const T*>(from.lines.data), from.lines.stride};
}

// Copies part of a into rows of T. A transposed a may pass through `spare`.
template <typename T>
void CopyRows(const Operand& a, int64_t rows, int64_t depth, Rows<T> to, T* spare) {
  if (a.along_depth) {
    Convert(a, rows, depth, to);
    return;
  }
  const Rows<const T> lines = Read(a, rows, depth, spare);
  Transpose({lines.data, kDTypeOf<T>, lines.stride}, StepsFor<T>(depth), rows,
            {to.data, kDTypeOf<T>, to.stride});
}

// Copies part of an operand in its own dtype, with lines along the depth or across it.
inline void CopyOriented(const Operand& from, int64_t outer, int64_t depth, bool along_depth,
                         Sink to) {
  const int64_t lines = from.along_depth ? outer : depth;
  const int64_t length = from.along_depth ? depth : outer;
  if (from.along_depth != along_depth) return Transpose(from.lines, lines, length, to);
  for (int64_t i = 0; i < lines; ++i) {
    std::memcpy(to.From(i).data, from.lines.From(i).data, length * SizeOf(to.dtype));
  }
}

}  // namespace matlane::kernels::cpu

#endif  // MATLANE_KERNELS_CPU_GEMM_OPERAND_H_
