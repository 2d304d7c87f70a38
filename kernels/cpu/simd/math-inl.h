// Vector exp and GELU that keep NaN and infinity, as Highway's Exp does not. Included once per
// target.

#if defined(MATLANE_KERNELS_CPU_SIMD_MATH_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef MATLANE_KERNELS_CPU_SIMD_MATH_INL_H_
#undef MATLANE_KERNELS_CPU_SIMD_MATH_INL_H_
#else
#define MATLANE_KERNELS_CPU_SIMD_MATH_INL_H_
#endif

#include <cmath>
#include <limits>
#include <numbers>

#include "kernels/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace matlane::kernels::cpu::HWY_NAMESPACE {

template <int kN>
inline constexpr double kInverseFactorial = kInverseFactorial<kN - 1> / kN;
template <>
inline constexpr double kInverseFactorial<0> = 1;

// The Taylor series of exp from term kFirst to term kLast, divided by r^kFirst.
template <typename T, int kFirst, int kLast>
HWY_INLINE Vec<T> ExpSeries(Vec<T> r) {
  const Vec<T> coefficient = Splat<T>(kInverseFactorial<kFirst>);
  if constexpr (kFirst == kLast) {
    return coefficient;
  } else {
    return hn::MulAdd(ExpSeries<T, kFirst + 1, kLast>(r), r, coefficient);
  }
}

// exp(x) for x <= 0 or NaN, to about one unit in the last place. Subnormal results become 0.
template <typename T>
HWY_INLINE Vec<T> ExpOfNonPositive(Vec<T> x) {
  using Limits = std::numeric_limits<T>;
  constexpr int kFractionBits = Limits::digits - 1;
  // Adding this rounds to an integer, and leaves it in the low bits with the exponent's bias.
  constexpr T kRounder = (uint64_t{3} << (kFractionBits - 1)) + Limits::max_exponent - 1;
  // ln 2 in two parts, the first short enough for its multiples to be exact.
  constexpr T kLn2High = 0x1.62e4p-1;
  constexpr T kLn2Low = 1.4286068203094172321e-6;
  constexpr T kUnderflow = (Limits::min_exponent - 1) * std::numbers::ln2;
  // Enough terms for |r| <= ln(2) / 2.
  constexpr int kDegree = sizeof(T) == 4 ? 7 : 13;

  const Vec<T> biased = hn::MulAdd(x, Splat<T>(std::numbers::log2e), Splat(kRounder));
  const Vec<T> n = hn::Sub(biased, Splat(kRounder));
  const Vec<T> r = hn::NegMulAdd(n, Splat(kLn2Low), hn::NegMulAdd(n, Splat(kLn2High), x));
  const Vec<T> two_to_n = hn::BitCast(
      Tag<T>(), hn::ShiftLeft<kFractionBits>(hn::BitCast(hn::RebindToUnsigned<Tag<T>>(), biased)));
  return hn::IfThenZeroElse(hn::Lt(x, Splat(kUnderflow)),
                            hn::Mul(ExpSeries<T, 0, kDegree>(r), two_to_n));
}

// x times the normal distribution function. Its tail beyond |x| is exp(-x^2 / 2) t P(t), with
// t = 1 / (1 + 0.3 |x|) and P a least-squares fit whose relative error is below 2e-7 for |x| <= 14.
HWY_INLINE Vec<float> Gelu(Vec<float> x) {
  constexpr float kFit[] = {0.0362229566F, -0.159352787F, 0.209816509F, -0.0566420601F,
                            0.130003404F,  0.0995140033F, 0.120812099F, 0.119625871F};
  const Vec<float> one = Splat(1.0F);
  const Vec<float> t = hn::Div(one, hn::MulAdd(hn::Abs(x), Splat(0.3F), one));
  Vec<float> fit = Splat(kFit[0]);
  MATLANE_UNROLL for (int i = 1; i < 8; ++i) fit = hn::MulAdd(fit, t, Splat(kFit[i]));
  const Vec<float> density = ExpOfNonPositive<float>(hn::Mul(hn::Mul(x, Splat(-0.5F)), x));
  const Vec<float> tail = hn::Mul(hn::Mul(fit, t), density);
  return hn::Mul(x, hn::IfThenElse(hn::Lt(x, Splat(0.0F)), tail, hn::Sub(one, tail)));
}

HWY_INLINE Vec<double> Gelu(Vec<double> v) {
  double lanes[kLanes<double>];
  Store<double>(v, lanes);
  for (double& x : lanes) x *= std::erfc(-x / std::numbers::sqrt2) / 2;
  return Load<double>(lanes);
}

}  // namespace matlane::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
