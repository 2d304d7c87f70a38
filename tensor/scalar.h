// Conversion of single elements: the definition of a cast, which every backend must match.

#ifndef MATLANE_TENSOR_SCALAR_H_
#define MATLANE_TENSOR_SCALAR_H_

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "matlane/dtype.h"

namespace matlane {

template <typename T>
inline constexpr bool kIsHalf = std::is_same_v<T, Float16> || std::is_same_v<T, BFloat16>;

// To an integer: rounds to nearest (ties to even) and saturates, with NaN giving 0. To bool: true
// unless zero. To a half type: rounds once, from the value as a double.
template <typename To, typename From>
To CastScalar(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (kIsHalf<From>) {
    return CastScalar<To>(static_cast<float>(value));
  } else if constexpr (std::is_same_v<To, bool>) {
    return value != 0;
  } else if constexpr (kIsHalf<To> && std::is_integral_v<From>) {
    return To(static_cast<double>(value));
  } else if constexpr (!std::is_integral_v<To>) {
    return static_cast<To>(value);
  } else {
    using Limits = std::numeric_limits<To>;
    if constexpr (std::is_integral_v<From>) {
      return static_cast<To>(std::clamp<int64_t>(value, Limits::min(), Limits::max()));
    } else {
      const double rounded = std::nearbyint(static_cast<double>(value));
      if (std::isnan(rounded)) return 0;
      if (rounded >= static_cast<double>(Limits::max())) return Limits::max();
      if (rounded <= static_cast<double>(Limits::min())) return Limits::min();
      return static_cast<To>(rounded);
    }
  }
}

// Element `index` of an array of `dtype`, cast to T. For loops where speed does not matter.
template <typename T = double>
T LoadScalar(const void* data, DType dtype, int64_t index) {
  return VisitDType(dtype, [&](auto zero) {
    return CastScalar<T>(static_cast<const decltype(zero)*>(data)[index]);
  });
}

template <typename T>
void StoreScalar(void* data, DType dtype, int64_t index, T value) {
  VisitDType(dtype, [&](auto zero) {
    static_cast<decltype(zero)*>(data)[index] = CastScalar<decltype(zero)>(value);
  });
}

}  // namespace matlane

#endif  // MATLANE_TENSOR_SCALAR_H_
