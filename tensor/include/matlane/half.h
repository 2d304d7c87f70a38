// The two 16-bit float types. They store and convert; arithmetic happens in float.

#ifndef MATLANE_HALF_H_
#define MATLANE_HALF_H_

#include <bit>
#include <cmath>
#include <cstdint>

namespace matlane {
namespace internal {

// Narrows with round-to-odd, so that a second rounding to 16 bits equals one direct rounding.
inline float NarrowToOdd(double value) {
  const auto nearest = static_cast<float>(value);
  if (nearest == value || std::isnan(value)) return nearest;
  const uint32_t toward_zero =
      std::bit_cast<uint32_t>(nearest) - (std::fabs(nearest) > std::fabs(value) ? 1 : 0);
  return std::bit_cast<float>(toward_zero | 1);
}

}  // namespace internal

// IEEE 754 binary16. Conversions round to nearest, ties to even.
struct Float16 {
  Float16() = default;
  explicit Float16(double value) : Float16(internal::NarrowToOdd(value)) {}
  explicit Float16(float value) {
    const uint32_t wide = std::bit_cast<uint32_t>(value);
    const uint32_t magnitude = wide & 0x7fffffff;
    uint32_t narrow = 0;
    if (magnitude > 0x7f800000) {
      narrow = 0x7e00;
    } else if (magnitude >= 0x47800000) {  // 2^16
      narrow = 0x7c00;
    } else if (magnitude < 0x38800000) {  // Subnormal: adding 0.5 rounds to a multiple of 2^-24.
      narrow = std::bit_cast<uint32_t>(std::fabs(value) + 0.5F) - 0x3f000000;
    } else {
      narrow = (magnitude - 0x38000000 + 0xfff + ((magnitude >> 13) & 1)) >> 13;
    }
    bits = static_cast<uint16_t>(narrow | ((wide >> 16) & 0x8000));
  }

  explicit operator float() const {
    const uint32_t magnitude = bits & 0x7fffU;
    uint32_t wide = (magnitude << 13) + 0x38000000;
    if (magnitude >= 0x7c00) wide += 0x38000000;
    if (magnitude < 0x400) wide = std::bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
    return std::bit_cast<float>(wide | ((bits & 0x8000U) << 16));
  }
  explicit operator double() const { return static_cast<float>(*this); }

  uint16_t bits;
};

// The upper half of a float. Conversions round to nearest, ties to even.
struct BFloat16 {
  BFloat16() = default;
  explicit BFloat16(double value) : BFloat16(internal::NarrowToOdd(value)) {}
  explicit BFloat16(float value) {
    const uint32_t wide = std::bit_cast<uint32_t>(value);
    bits = static_cast<uint16_t>(std::isnan(value) ? (wide >> 16) | 0x40
                                                   : (wide + 0x7fff + ((wide >> 16) & 1)) >> 16);
  }

  explicit operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }
  explicit operator double() const { return static_cast<float>(*this); }

  uint16_t bits;
};

}  // namespace matlane

#endif  // MATLANE_HALF_H_
