#ifndef MATLANE_TENSOR_SUM_OF_DUPLICATES_H_
#define MATLANE_TENSOR_SUM_OF_DUPLICATES_H_

#include <cmath>
#include <cstdint>
#include <optional>
#include <type_traits>

#include "tensor/scalar.h"

namespace matlane {

// The sum of value(i) for i below `count`, unless it is past the range of T. Floats round once, and
// bools are ORed.
template <typename T, typename Value>
std::optional<T> SumOfDuplicates(int64_t count, Value value) {
  if (count == 1) return value(0);
  if constexpr (std::is_integral_v<T>) {
    int64_t total = 0;
    for (int64_t i = 0; i < count; ++i) {
      if (__builtin_add_overflow(total, int64_t{value(i)}, &total)) return {};
    }
    const T sum = CastScalar<T>(total);
    return std::is_same_v<T, bool> || int64_t{sum} == total ? std::optional(sum) : std::nullopt;
  } else {
    double total = 0;
    for (int64_t i = 0; i < count; ++i) total += CastScalar<double>(value(i));
    const T sum = CastScalar<T>(total);
    return std::isinf(CastScalar<double>(sum)) == std::isinf(total) ? std::optional(sum)
                                                                    : std::nullopt;
  }
}

}  // namespace matlane

#endif  // MATLANE_TENSOR_SUM_OF_DUPLICATES_H_
