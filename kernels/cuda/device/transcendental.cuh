// The transcendental functions that the toolkit lacks, or whose own forms need local memory or a
// call: sin, cos, and pow in float64.

#ifndef MATLANE_KERNELS_CUDA_DEVICE_TRANSCENDENTAL_CUH_
#define MATLANE_KERNELS_CUDA_DEVICE_TRANSCENDENTAL_CUH_

#include <cuda_runtime.h>

#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <numbers>

#include "kernels/float_constants.h"

namespace matlane::kernels::cuda {

// The highest power's coefficient comes first.
template <typename Real, size_t kCount>
__device__ __forceinline__ Real Polynomial(Real x, const std::array<double, kCount>& coefficients) {
  auto sum = static_cast<Real>(coefficients[0]);
#pragma unroll
  for (size_t i = 1; i < kCount; ++i) sum = std::fma(sum, x, static_cast<Real>(coefficients[i]));
  return sum;
}

__device__ __forceinline__ uint64_t BitsOf(double x) {
  uint64_t bits;
  memcpy(&bits, &x, sizeof(x));
  return bits;
}

// factor / (1 + exp(-x)).
template <typename Real>
__device__ __forceinline__ Real TimesSigmoid(Real factor, Real x) {
  // Where exp(x) may be subnormal, its root is taken twice, so that the factor goes in first.
  const bool far = x < -64;
  const Real e = std::exp(far ? x / 2 : -x);
  return far ? factor * e * e : factor / (1 + e);
}

// An angle as n pi + rest, with |rest| about pi / 2 at most.
template <typename Real>
struct ReducedAngle {
  Real rest;
  bool n_is_odd;
};

// Reduces a finite angle of over 2^20, plus pi / 2 if `advanced`, by Payne and Hanek's method.
__device__ __forceinline__ ReducedAngle<double> ReduceLargeAngle(double angle, bool advanced) {
  // 1 / pi, after a word for its whole part.
  constexpr uint64_t kWords[] = {0,
                                 0x517CC1B727220A94,
                                 0xFE13ABE8FA9A6EE0,
                                 0x6DB14ACC9E21C820,
                                 0xFF28B1D5EF5DE2B0,
                                 0xDB92371D2126E970,
                                 0x0324977504E8C90E,
                                 0x7F0EF58E5894D39F,
                                 0x74411AFA975DA242,
                                 0x74CE38135A2FBF20,
                                 0x9CC8EB1CC1A99CFA,
                                 0x4E422FC5DEFC941D,
                                 0x8FFC4BFFEF02CC07,
                                 0xF79788C5AD05368F,
                                 0xB69B3F6793E584DB,
                                 0xA7A31FB34F2FF516,
                                 0xBA93DD63F5F2F8BD,
                                 0x9E839CFBC5294975,
                                 0x35FDAFD88FC6AE84,
                                 0x2B0198237E3DB5D5};
  const uint64_t mantissa = (BitsOf(angle) & ~uint64_t{0} >> 12) | uint64_t{1} << 52;
  // The bits before this one add only whole turns.
  const int first_bit = static_cast<int>(BitsOf(angle) >> 52) - 1075 + 63;
  // An indexed array would lie in memory, so the words pass through four registers.
  uint64_t w[4] = {kWords[0], kWords[1], kWords[2], kWords[3]};
#pragma unroll
  for (int i = 1; i <= 16; ++i) {
    if (first_bit < 64 * i) break;
    w[0] = w[1];
    w[1] = w[2];
    w[2] = w[3];
    w[3] = kWords[i + 3];
  }
  const int shift = first_bit % 64;
#pragma unroll
  for (int i = 0; i < 3; ++i) w[i] = w[i] << shift | w[i + 1] >> 1 >> (63 - shift);
  // angle / pi modulo 2, with 127 bits after the point.
  const uint64_t carried = __umul64hi(mantissa, w[2]);
  const uint64_t low = mantissa * w[1] + carried;
  uint64_t high = mantissa * w[0] + __umul64hi(mantissa, w[1]) + (low < carried ? 1 : 0);
  constexpr uint64_t kHalf = uint64_t{1} << 62;
  if (advanced) high += kHalf;
  // The low word counts as signed, so that it never cancels the high one.
  high += low >> 63;
  const double fraction = static_cast<double>(static_cast<int64_t>(high << 1)) * 0x1p-64 +
                          static_cast<double>(static_cast<int64_t>(low)) * 0x1p-127;
  return {fraction * std::numbers::pi, (high + kHalf) >> 63 != 0};
}

template <typename Real>
__device__ __forceinline__ Real SinOrCos(Real x, bool cosine) {
  const Real size = std::fabs(x);
  ReducedAngle<Real> angle = {size, false};
  if (size > kLargestReducedAngle<Real> && !std::isinf(size)) {
    const ReducedAngle<double> large = ReduceLargeAngle(size, cosine);
    angle = {static_cast<Real>(large.rest), large.n_is_odd};
  } else {
    const Real half = cosine ? 0.5 : 0;
    const Real n = std::rint(std::fma(size, std::numbers::inv_pi_v<Real>, half));
    constexpr std::array<Real, 3> kPi = kPiInParts<Real>;
#pragma unroll
    for (int i = 0; i < 3; ++i) angle.rest = std::fma(half - n, kPi[i], angle.rest);
    angle.n_is_odd = n / 2 != std::rint(n / 2);
  }
  const Real z = angle.rest * angle.rest;
  constexpr auto kSeries = SineSeries<Real>();
  const Real sine = std::fma(angle.rest * z, Polynomial(z, kSeries), angle.rest);
  return angle.n_is_odd != (!cosine && std::signbit(x)) ? -sine : sine;
}

// A number in twice the precision.
struct Pair {
  double high, low;
};

// Exact if a is 0, or |a| >= |b|.
__device__ __forceinline__ Pair ExactSum(double a, double b) {
  const double sum = __dadd_rn(a, b);
  return {sum, __dadd_rn(__dadd_rn(a, -sum), b)};
}

__device__ __forceinline__ Pair Times(const Pair& a, double b) {
  const double product = __dmul_rn(a.high, b);
  return {product, std::fma(a.low, b, std::fma(a.high, b, -product))};
}

// Of a positive, finite x, with ten more bits than a double has.
__device__ __forceinline__ Pair PreciseLog(double x) {
  int exponent;
  double m = std::frexp(x, &exponent);
  if (m < std::numbers::sqrt2 / 2) {
    m *= 2;
    --exponent;
  }
  // log(m) = 2 atanh(s) = 2 s + s^3 (2/3 + z P(z)), with z = s^2.
  const Pair divisor = ExactSum(2, m - 1);
  const double inverse = 1 / divisor.high;
  const double s = __dmul_rn(m - 1, inverse);
  const double s_low = std::fma(-s, divisor.low, std::fma(-s, divisor.high, m - 1)) * inverse;
  const Pair z = Times({s, 0}, s);
  const Pair cube = Times(z, s);
  constexpr auto kSeries = AtanhSeries<2, 11>();
  const Pair series = ExactSum(2.0 / 3, z.high * Polynomial(z.high, kSeries));
  const Pair rest = Times(cube, series.high);
  const Pair of_m = ExactSum(2 * s, rest.high);
  const Pair whole = ExactSum(exponent * kLn2High, of_m.high);
  return ExactSum(whole.high,
                  rest.low +
                      cube.high * (series.low + kTwoThirdsLow<double>)+2 * s_low / (1 - z.high) +
                      of_m.low + whole.low + exponent * kLn2Low);
}

// To within little more than its last rounding, so that a power which a double holds is exact.
__device__ __forceinline__ double PreciseExp(const Pair& x) {
  if (!(std::fabs(x.high) < 800))
    return x.high < 0 ? 0 : x.high * std::numeric_limits<double>::infinity();
  const double n = std::rint(x.high * std::numbers::log2e);
  const double rough = std::fma(-n, kLn2High, x.high);
  const double small = std::fma(-n, kLn2Low, x.low);
  const double r = rough + small;
  const Pair lead = ExactSum(1, rough);
  constexpr auto kSeries = ExpSeriesFromSquare();
  return std::ldexp(lead.high + std::fma(r * r, Polynomial(r, kSeries), small + lead.low),
                    static_cast<int>(n));
}

__device__ __forceinline__ float Pow(float x, float y) { return std::pow(x, y); }

__device__ __forceinline__ double Pow(double x, double y) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (y == 0 || x == 1) return 1;
  const double size = std::fabs(x);
  const bool finite = size > 0 && size < kInfinity;
  const bool whole = std::rint(y) == y;
  if (x < 0 && finite && !whole) return std::numeric_limits<double>::quiet_NaN();
  const Pair logarithm = finite ? PreciseLog(size) : Pair{size == 0 ? -kInfinity : size, 0};
  const double power = size == 1 ? 1 : PreciseExp(Times(logarithm, y));
  return whole && std::rint(y / 2) != y / 2 ? std::copysign(power, x) : power;
}

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_DEVICE_TRANSCENDENTAL_CUH_
