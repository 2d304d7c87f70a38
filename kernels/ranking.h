// Turns elements of any dtype into integer keys, so that one signed comparison ranks them all.

#ifndef MATLANE_KERNELS_RANKING_H_
#define MATLANE_KERNELS_RANKING_H_

#include <cstdint>
#include <limits>

#include "matlane/dtype.h"

namespace matlane::kernels {

// A larger key ranks earlier, and every NaN has the largest. An element's bits and its key are both
// signed integers of the element's size, which may be held in a wider type.
struct Ranking {
  // With `signed_zeros`, -0 is below 0 and not its equal.
  static constexpr Ranking Of(DType dtype, bool smallest_first, bool signed_zeros) {
    const int64_t most = std::numeric_limits<int64_t>::max() >> (64 - 8 * SizeOf(dtype));
    const int64_t sign = ~most;
    if (!IsFloat(dtype)) {
      const int64_t bias = dtype == DType::kUInt8 ? sign : 0;
      return {smallest_first ? ~bias : bias, most, most, sign, 0};
    }
    const int64_t infinity = dtype == DType::kFloat64   ? 0x7ff0'0000'0000'0000
                             : dtype == DType::kFloat32 ? 0x7f80'0000
                             : dtype == DType::kFloat16 ? 0x7c00
                                                        : 0x7f80;
    return {smallest_first ? sign : 0, most, infinity, 0, signed_zeros ? 1 : 0};
  }

  template <typename Key>
  constexpr Key KeyOf(Key bits) const {
    const auto flipped = static_cast<Key>(bits ^ static_cast<Key>(flip));
    const auto magnitude = static_cast<Key>(flipped & static_cast<Key>(most));
    if (magnitude > static_cast<Key>(infinity)) return static_cast<Key>(most);
    return flipped < static_cast<Key>(negative_below)
               ? static_cast<Key>(-magnitude - static_cast<Key>(zero_gap))
               : flipped;
  }

  // The bits to invert first.
  int64_t flip;
  // The largest key, which is also all the bits but the sign.
  int64_t most;
  // A larger magnitude is NaN.
  int64_t infinity;
  // Bits below this are a sign and a magnitude. No integer's are.
  int64_t negative_below;
  // How far the key of -0 is below that of 0.
  int64_t zero_gap;
};

}  // namespace matlane::kernels

#endif  // MATLANE_KERNELS_RANKING_H_
