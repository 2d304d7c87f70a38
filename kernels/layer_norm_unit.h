// Keeps the squares of a layer norm within the range of its arithmetic, on every backend.

#ifndef MATLANE_KERNELS_LAYER_NORM_UNIT_H_
#define MATLANE_KERNELS_LAYER_NORM_UNIT_H_

#include <limits>
#include <type_traits>

namespace matlane::kernels {

// The power of two by which to multiply a row and measure it again, or 1 if it was measured well.
// `squared_deviation` is its variance plus epsilon.
template <typename Real>
constexpr Real LayerNormUnit(Real centre, Real squared_deviation) {
  constexpr bool kSingle = std::is_same_v<Real, float>;
  // Leaves room for the sum of 2^31 squares.
  constexpr auto kUnit = static_cast<Real>(kSingle ? 0x1p84 : 0x1p532);
  constexpr auto kTiny = static_cast<Real>(kSingle ? 0x1p-100 : 0x1p-996);
  if (!(squared_deviation <= std::numeric_limits<Real>::max())) return 1 / kUnit;
  // Larger elements that are so close together are equal.
  return squared_deviation < kTiny && centre > -1 && centre < 1 ? kUnit : 1;
}

// Epsilon for a row that is multiplied by `unit`. It never underflows to 0.
template <typename Real>
constexpr Real EpsilonIn(Real unit, Real epsilon) {
  constexpr Real kLeast = std::numeric_limits<Real>::min();
  const Real scaled = epsilon * unit * unit;
  return unit < 1 && epsilon > 0 && scaled < kLeast ? kLeast : scaled;
}

}  // namespace matlane::kernels

#endif  // MATLANE_KERNELS_LAYER_NORM_UNIT_H_
