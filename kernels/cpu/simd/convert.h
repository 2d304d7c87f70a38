// Moves matrices between storage types and layouts.

#ifndef MATLANE_KERNELS_CPU_SIMD_CONVERT_H_
#define MATLANE_KERNELS_CPU_SIMD_CONVERT_H_

#include "kernels/cpu/simd/types.h"

namespace matlane::kernels::cpu {

template <typename T>
struct ConvertKernels {
  // to = from - offset. Only integers take an offset. An integer T takes integers, and wraps.
  void (*widen)(Source from, int64_t rows, int64_t cols, T offset, Rows<T> to);
  // From a float T, it casts as CastScalar does to a float type or bool, and from float also to
  // int8 and uint8. From an integer T, it casts to bool, or wraps to an integer.
  void (*narrow)(Rows<const T> from, int64_t rows, int64_t cols, Sink to);
};

const PerMapType<ConvertKernels>& AllConvertKernels();

template <typename T>
const ConvertKernels<T>& Converters() {
  return std::get<ConvertKernels<T>>(AllConvertKernels());
}

// Both give pairs of int16 from int8 or uint8 elements less `offset`, with zero as the partner of
// a last odd one. `rows` and `cols` count the elements of `from`.
// to[i][j] = {from[i][2j], from[i][2j + 1]}.
void PairColumns(Source from, int64_t rows, int64_t cols, int32_t offset, Rows<int32_t> to);
// to[i][j] = {from[2i][j], from[2i + 1][j]}.
void PairRows(Source from, int64_t rows, int64_t cols, int32_t offset, Rows<int32_t> to);

// to[j][i] = from[i][j] for `rows` x `cols` elements of `from`. Both have one dtype, of any kind.
void Transpose(Source from, int64_t rows, int64_t cols, Sink to);

// `from` as T: in place if it is T already, or else converted into `buffer`.
template <typename T>
Rows<const T> ReadAs(Source from, int64_t rows, int64_t cols, T* buffer) {
  if (from.dtype == kDTypeOf<T>) return {static_cast<const T*>(from.data), from.stride};
  Converters<T>().widen(from, rows, cols, 0, {buffer, cols});
  return {buffer, cols};
}

template <typename T>
const T* ReadAs(Source from, int64_t count, T* buffer) {
  return ReadAs(from, 1, count, buffer).data;
}

// Calls fill(Rows<T>) to compute `to`: in place if it is T, or else in `buffer`.
template <typename T, typename Fill>
void WriteAs(Sink to, int64_t rows, int64_t cols, T* buffer, Fill fill) {
  const bool in_place = to.dtype == kDTypeOf<T>;
  const Rows<T> target = {in_place ? static_cast<T*>(to.data) : buffer,
                          in_place ? to.stride : cols};
  fill(target);
  if (!in_place) Converters<T>().narrow(target, rows, cols, to);
}

}  // namespace matlane::kernels::cpu

#endif  // MATLANE_KERNELS_CPU_SIMD_CONVERT_H_
