// What the SIMD kernels share with their callers.
//
// Each header in this folder declares a table of kernels, and a function that gives the table for
// the best instruction set of this processor. Kernels work on a bounded amount of data and know
// nothing of threads. S is a storage type, and T the type that arithmetic is done in.

#ifndef MATLANE_KERNELS_CPU_SIMD_TYPES_H_
#define MATLANE_KERNELS_CPU_SIMD_TYPES_H_

#include <cassert>
#include <cstdint>
#include <tuple>
#include <type_traits>

#include "matlane/dtype.h"

// An array of vectors stays in registers only if every loop over it is unrolled.
#define MATLANE_UNROLL _Pragma("GCC unroll 32")

namespace matlane::kernels::cpu {

// The most elements in a vector on any target: how far a kernel may overrun a "padded" array.
inline constexpr int64_t kPadding = 16;

// The rows of a dense product whose sums are in registers at once.
inline constexpr int kTileRows = 6;

// The most additions that one running sum should take. Each can err by 2^-24 of the sum in float32,
// and equal terms all err the same way, so longer sums are taken in parts.
inline constexpr int64_t kLongestChain = 1024;

template <typename S>
using Arithmetic = std::conditional_t<std::is_same_v<S, double>, double, float>;

// A matrix with contiguous rows.
template <typename Element>
struct Rows {
  Element* data = nullptr;
  int64_t stride = 0;

  Element* operator[](int64_t row) const { return data + row * stride; }
  Rows From(int64_t row, int64_t col = 0) const { return {(*this)[row] + col, stride}; }
  operator Rows<const Element>() const { return {data, stride}; }
};

// The same, for elements whose type is known at run time.
template <typename Void>
struct UntypedRows {
  Void* data = nullptr;
  DType dtype = DType::kFloat32;
  int64_t stride = 0;

  UntypedRows From(int64_t row, int64_t col = 0) const {
    using Byte = std::conditional_t<std::is_const_v<Void>, const char, char>;
    return {static_cast<Byte*>(data) + (row * stride + col) * SizeOf(dtype), dtype, stride};
  }
};
using Source = UntypedRows<const void>;
using Sink = UntypedRows<void>;

template <template <typename> class Table>
using PerArithmeticType = std::tuple<Table<double>, Table<float>>;

// Maps also compute in integers: in the narrowest type that gives what int64 would.
template <template <typename> class Table>
using PerMapType =
    std::tuple<Table<double>, Table<float>, Table<int64_t>, Table<int32_t>, Table<uint8_t>>;

template <template <typename> class Table>
using PerStorageType = std::tuple<Table<double>, Table<float>, Table<Float16>, Table<BFloat16>>;

// Like VisitDType, for a dtype that is a float.
template <typename Visitor>
decltype(auto) VisitFloat(DType dtype, Visitor visitor) {
  assert(IsFloat(dtype));
  if (dtype == DType::kFloat64) return visitor(double{});
  if (dtype == DType::kFloat32) return visitor(float{});
  return dtype == DType::kFloat16 ? visitor(Float16{}) : visitor(BFloat16{});
}

}  // namespace matlane::kernels::cpu

#endif  // MATLANE_KERNELS_CPU_SIMD_TYPES_H_
