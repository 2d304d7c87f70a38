// The constants that the CPU's and the GPU's transcendental functions share. T is float or double.

#ifndef MATLANE_KERNELS_FLOAT_CONSTANTS_H_
#define MATLANE_KERNELS_FLOAT_CONSTANTS_H_

#include <array>
#include <cstdint>
#include <limits>

namespace matlane::kernels {

template <typename T>
inline constexpr int kFractionBits = std::numeric_limits<T>::digits - 1;

// Adding this rounds to an integer, and leaves it in the low bits.
template <typename T>
inline constexpr T kRounder = uint64_t{3} << (kFractionBits<T> - 1);

// ln 2 in two parts, the first short enough for its multiples to be exact.
inline constexpr double kLn2High = 0x1.62e4p-1;
inline constexpr double kLn2Low = 1.4286068203094172321e-6;

// What T loses of 2/3.
template <typename T>
inline constexpr T kTwoThirdsLow = sizeof(T) == 4 ? -0x1p-24 / 3 : 0x1p-53 / 3;

// With fused multiply-adds, these reduce an angle of up to kLargestReducedAngle accurately.
template <typename T>
inline constexpr std::array<T, 3> kPiInParts = {0x1.921fb6p+1F, -0x1.777a5cp-24F, -0x1.ee59dap-49F};
template <>
inline constexpr std::array<double, 3> kPiInParts<double> = {
    0x1.921fb54442d18p+1, 0x1.1a62633145c07p-53, -0x1.f1976b7ed8fbcp-109};
template <typename T>
inline constexpr T kLargestReducedAngle = sizeof(T) == 4 ? 0x1p20 : 0x1p30;

// GELU's tanh form is x * sigmoid(kGeluTanhLinear x + kGeluTanhCubic x^3). The first is sqrt(8/pi).
inline constexpr double kGeluTanhLinear = 1.5957691216057307118;
inline constexpr double kGeluTanhCubic = kGeluTanhLinear * 0.044715;

// In these series the highest power's coefficient comes first.

// Those of s^(2 kFirst + 1) up to s^(2 kLast + 1) in 2 atanh(s).
template <int kFirst, int kLast>
constexpr auto AtanhSeries() {
  std::array<double, kLast - kFirst + 1> series = {};
  for (int i = kFirst; i <= kLast; ++i) series[kLast - i] = 2.0 / (2 * i + 1);
  return series;
}

// Of (exp(r) - 1 - r) / r^2, with enough terms for a double and an r of up to ln(2) / 2.
constexpr auto ExpSeriesFromSquare() {
  std::array<double, 12> series = {};
  double factorial = 1;
  for (int i = 2; i <= 13; ++i) series[13 - i] = 1 / (factorial *= i);
  return series;
}

// Of (sin(r) - r) / r^3 in r^2, with enough terms for an r of a little over pi / 2.
template <typename T>
constexpr auto SineSeries() {
  constexpr int kTerms = sizeof(T) == 4 ? 6 : 10;
  std::array<double, kTerms> series = {};
  double factorial = 1;
  for (int i = 1; i <= kTerms; ++i) {
    factorial *= -2 * i * (2 * i + 1);
    series[kTerms - i] = 1 / factorial;
  }
  return series;
}

}  // namespace matlane::kernels

#endif  // MATLANE_KERNELS_FLOAT_CONSTANTS_H_
