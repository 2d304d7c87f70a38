// A vector exp that keeps NaN and infinity, as Highway's Exp does not. Included once per target.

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
#include "kernels/float_constants.h"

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

// Goes on with several such series, from term kTerm down.
template <typename T, int kTerm, int kCount>
HWY_INLINE void AddExpTerms(const Vec<T> (&r)[kCount], Vec<T> (&series)[kCount]) {
  MATLANE_UNROLL for (int v = 0; v < kCount; ++v) {
    series[v] = hn::MulAdd(series[v], r[v], Splat<T>(kInverseFactorial<kTerm>));
  }
  if constexpr (kTerm > 0) AddExpTerms<T, kTerm - 1>(r, series);
}

// Enough terms for an argument of up to ln(2) / 2.
template <typename T>
inline constexpr int kExpDegree = sizeof(T) == 4 ? 7 : 13;
// Adding this rounds to an integer, and leaves it in the low bits with the exponent's bias.
template <typename T>
inline constexpr T kBiasedRounder = kRounder<T> + std::numeric_limits<T>::max_exponent - 1;

template <typename T>
HWY_INLINE Vec<hwy::MakeUnsigned<T>> BitsOf(Vec<T> x) {
  return hn::BitCast(hn::RebindToUnsigned<Tag<T>>(), x);
}

// The low bits of `biased`, moved to the place of the exponent.
template <typename T>
HWY_INLINE Vec<T> PowerOfTwo(Vec<T> biased) {
  return hn::BitCast(Tag<T>(), hn::ShiftLeft<kFractionBits<T>>(BitsOf<T>(biased)));
}

// Below this, exp is subnormal.
template <typename T>
inline constexpr T kUnderflowExponent =
    (std::numeric_limits<T>::min_exponent - 1) * std::numbers::ln2;

// Replaces each x by exp(x), to about one unit in the last place, for NaN or an x whose result is
// well within the normal range. The vectors go through each step together, since a core does not
// look far enough ahead to overlap such long chains by itself.
template <typename T, int kCount>
HWY_INLINE void ExpInRange(Vec<T> (&x)[kCount]) {
  Vec<T> biased[kCount];
  Vec<T> series[kCount];
  MATLANE_UNROLL for (int v = 0; v < kCount; ++v) {
    biased[v] = hn::MulAdd(x[v], Splat<T>(std::numbers::log2e), Splat(kBiasedRounder<T>));
  }
  MATLANE_UNROLL for (int v = 0; v < kCount; ++v) {
    const Vec<T> n = hn::Sub(biased[v], Splat(kBiasedRounder<T>));
    x[v] = hn::NegMulAdd(n, Splat<T>(kLn2Low), hn::NegMulAdd(n, Splat<T>(kLn2High), x[v]));
    series[v] = Splat<T>(kInverseFactorial<kExpDegree<T>>);
  }
  AddExpTerms<T, kExpDegree<T> - 1>(x, series);
  MATLANE_UNROLL for (int v = 0; v < kCount; ++v) {
    x[v] = hn::Mul(series[v], PowerOfTwo<T>(biased[v]));
  }
}

// exp(x) for any x <= 0 or NaN. Subnormal results become 0.
template <typename T>
HWY_INLINE Vec<T> ExpOfNonPositive(Vec<T> x) {
  Vec<T> y[] = {x};
  ExpInRange<T>(y);
  return hn::IfThenZeroElse(hn::Lt(x, Splat(kUnderflowExponent<T>)), y[0]);
}

}  // namespace matlane::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
