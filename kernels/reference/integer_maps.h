// What the map functions give for integers, which a double cannot hold.

#ifndef MATLANE_KERNELS_REFERENCE_INTEGER_MAPS_H_
#define MATLANE_KERNELS_REFERENCE_INTEGER_MAPS_H_

#include <algorithm>
#include <cstdint>

#include "kernels/map_functions.h"
#include "matlane/dtype.h"

namespace matlane::kernels {

// For a function that takes integers. It wraps.
inline int64_t ApplyToIntegers(MapFunction function, int64_t x, int64_t b, int64_t c) {
  const auto bits = static_cast<uint64_t>(x);
  switch (function) {
    case MapFunction::kAdd:
      return static_cast<int64_t>(bits + b);
    case MapFunction::kSubtract:
      return static_cast<int64_t>(bits - b);
    case MapFunction::kMultiply:
      return static_cast<int64_t>(bits * b);
    case MapFunction::kSquare:
      return static_cast<int64_t>(bits * bits);
    case MapFunction::kNegative:
      return static_cast<int64_t>(-bits);
    case MapFunction::kAbs:
      return static_cast<int64_t>(x < 0 ? -bits : bits);
    case MapFunction::kMaximum:
      return std::max(x, b);
    case MapFunction::kMinimum:
      return std::min(x, b);
    case MapFunction::kClip:
      return std::min(std::max(x, b), c);
    case MapFunction::kWhere:
      return c != 0 ? x : b;
    case MapFunction::kEqual:
      return x == b;
    case MapFunction::kNotEqual:
      return x != b;
    case MapFunction::kLess:
      return x < b;
    case MapFunction::kLessEqual:
      return x <= b;
    case MapFunction::kGreater:
      return x > b;
    case MapFunction::kGreaterEqual:
      return x >= b;
    default:  // The logical functions, for which doubles are exact enough.
      return InfoOf(function).exact({static_cast<double>(x), static_cast<double>(b)}) != 0;
  }
}

inline int64_t WrappedTo(DType dtype, int64_t x) {
  if (dtype == DType::kInt8) return static_cast<int8_t>(x);
  if (dtype == DType::kUInt8) return static_cast<uint8_t>(x);
  return dtype == DType::kInt32 ? static_cast<int32_t>(x) : x;
}

}  // namespace matlane::kernels

#endif  // MATLANE_KERNELS_REFERENCE_INTEGER_MAPS_H_
