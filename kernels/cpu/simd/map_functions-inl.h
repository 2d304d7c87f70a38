// The vector form of each map function. Included once per target.

#if defined(MATLANE_KERNELS_CPU_SIMD_MAP_FUNCTIONS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef MATLANE_KERNELS_CPU_SIMD_MAP_FUNCTIONS_INL_H_
#undef MATLANE_KERNELS_CPU_SIMD_MAP_FUNCTIONS_INL_H_
#else
#define MATLANE_KERNELS_CPU_SIMD_MAP_FUNCTIONS_INL_H_
#endif

#include "kernels/cpu/simd/transcendental-inl.h"
#include "kernels/map_functions.h"

HWY_BEFORE_NAMESPACE();
namespace matlane::kernels::cpu::HWY_NAMESPACE {

template <typename S, typename T>
HWY_INLINE Vec<T> RoundedTo(Vec<T> x) {
  S lanes[kLanes<T>];
  Store<T>(x, lanes);
  return Load<T>(lanes);
}

// a * b, which wraps for integers.
template <typename T>
HWY_INLINE Vec<T> Product(Vec<T> a, Vec<T> b) {
  if constexpr (std::is_floating_point_v<T>) {
    return hn::Mul(a, b);
  } else {
    const hn::RebindToUnsigned<Tag<T>> bits;
    return hn::BitCast(Tag<T>(), hn::Mul(hn::BitCast(bits, a), hn::BitCast(bits, b)));
  }
}

// x if `chosen` or if it is NaN, and otherwise b.
template <typename T>
HWY_INLINE Vec<T> ChosenOrNan(Mask<T> chosen, Vec<T> x, Vec<T> b) {
  if constexpr (std::is_floating_point_v<T>) chosen = hn::Or(chosen, hn::IsNaN(x));
  return hn::IfThenElse(chosen, x, b);
}

// For the functions that take integers too.
template <MapFunction kFunction, typename T>
HWY_INLINE Vec<T> ApplyToNumbers(Vec<T> x, Vec<T> b, Vec<T> c) {
  using enum MapFunction;
  constexpr bool kReal = std::is_floating_point_v<T>;
  const Vec<T> zero = Splat<T>(0);
  const Vec<T> one = Splat<T>(1);
  if constexpr (kFunction == kAdd) {
    return hn::Add(x, b);
  } else if constexpr (kFunction == kSubtract) {
    return hn::Sub(x, b);
  } else if constexpr (kFunction == kMultiply) {
    return Product<T>(x, b);
  } else if constexpr (kFunction == kSquare) {
    return Product<T>(x, x);
  } else if constexpr (kFunction == kNegative && kReal) {
    return hn::Neg(x);
  } else if constexpr (kFunction == kNegative) {
    return hn::Sub(zero, x);
  } else if constexpr (kFunction == kAbs && kReal) {
    return hn::Abs(x);
  } else if constexpr (kFunction == kAbs) {
    return hn::IfThenElse(hn::Lt(x, zero), hn::Sub(zero, x), x);
  } else if constexpr (kFunction == kMaximum) {
    return ChosenOrNan<T>(hn::Gt(x, b), x, b);
  } else if constexpr (kFunction == kMinimum) {
    return ChosenOrNan<T>(hn::Lt(x, b), x, b);
  } else if constexpr (kFunction == kClip) {
    return ApplyToNumbers<kMinimum, T>(c, ApplyToNumbers<kMaximum, T>(b, x, c), c);
  } else if constexpr (kFunction == kWhere) {
    return hn::IfThenElse(hn::Eq(c, zero), b, x);
  } else if constexpr (kFunction == kEqual) {
    return hn::IfThenElseZero(hn::Eq(x, b), one);
  } else if constexpr (kFunction == kNotEqual) {
    return hn::IfThenZeroElse(hn::Eq(x, b), one);
  } else if constexpr (kFunction == kLess) {
    return hn::IfThenElseZero(hn::Lt(x, b), one);
  } else if constexpr (kFunction == kLessEqual) {
    return hn::IfThenElseZero(hn::Or(hn::Lt(x, b), hn::Eq(x, b)), one);
  } else if constexpr (kFunction == kGreater) {
    return ApplyToNumbers<kLess, T>(b, x, c);
  } else if constexpr (kFunction == kGreaterEqual) {
    return ApplyToNumbers<kLessEqual, T>(b, x, c);
  } else if constexpr (kFunction == kLogicalAnd) {
    return hn::IfThenZeroElse(hn::Or(hn::Eq(x, zero), hn::Eq(b, zero)), one);
  } else if constexpr (kFunction == kLogicalOr) {
    return hn::IfThenZeroElse(hn::And(hn::Eq(x, zero), hn::Eq(b, zero)), one);
  } else if constexpr (kFunction == kLogicalXor) {
    return hn::IfThenElseZero(hn::Xor(hn::Eq(x, zero), hn::Eq(b, zero)), one);
  } else {
    static_assert(kFunction == kLogicalNot);
    return hn::IfThenElseZero(hn::Eq(x, zero), one);
  }
}

// For the others. T is float or double.
template <MapFunction kFunction, typename T>
HWY_INLINE Vec<T> ApplyToReals(Vec<T> x, Vec<T> b, T parameter) {
  using enum MapFunction;
  const Vec<T> zero = Splat<T>(0);
  const Vec<T> one = Splat<T>(1);
  if constexpr (kFunction == kScale) {
    return hn::Mul(x, Splat(parameter));
  } else if constexpr (kFunction == kRelu) {
    return hn::IfThenElse(hn::Lt(x, zero), parameter == 0 ? zero : hn::Mul(x, Splat(parameter)), x);
  } else if constexpr (kFunction == kRoundToFloat16) {
    return RoundedTo<Float16, T>(x);
  } else if constexpr (kFunction == kRoundToBFloat16) {
    return RoundedTo<BFloat16, T>(x);
  } else if constexpr (kFunction == kDivide) {
    return hn::Div(x, b);
  } else if constexpr (kFunction == kReciprocal) {
    return hn::Div(one, x);
  } else if constexpr (kFunction == kSqrt) {
    return hn::Sqrt(x);
  } else if constexpr (kFunction == kRsqrt) {
    return hn::Div(one, hn::Sqrt(x));
  } else if constexpr (kFunction == kPow) {
    return Pow<T>(x, b);
  } else if constexpr (kFunction == kExp) {
    return Exp<T>(x);
  } else if constexpr (kFunction == kExpm1) {
    return Expm1<T>(x);
  } else if constexpr (kFunction == kLog) {
    return Log<T>(x);
  } else if constexpr (kFunction == kLog1p) {
    return Log1p<T>(x);
  } else if constexpr (kFunction == kSin || kFunction == kCos) {
    return SinOrCos<T, kFunction == kCos>(x);
  } else if constexpr (kFunction == kTanh) {
    return Tanh<T>(x);
  } else if constexpr (kFunction == kErf) {
    return Erf<T>(x);
  } else if constexpr (kFunction == kSigmoid) {
    return TimesSigmoid<T>(one, x);
  } else if constexpr (kFunction == kSilu) {
    return TimesSigmoid<T>(x, x);
  } else if constexpr (kFunction == kGelu) {
    return Gelu<T>(x);
  } else if constexpr (kFunction == kGeluTanh) {
    return GeluTanh<T>(x);
  } else {
    static_assert(kFunction == kElu);
    return hn::IfThenElse(hn::Gt(x, zero), x, hn::Mul(Expm1<T>(x), Splat(parameter)));
  }
}

}  // namespace matlane::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
