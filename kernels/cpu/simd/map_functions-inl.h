// The vector form of each map function. Included once per target.

#if defined(MATLANE_KERNELS_CPU_SIMD_MAP_FUNCTIONS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef MATLANE_KERNELS_CPU_SIMD_MAP_FUNCTIONS_INL_H_
#undef MATLANE_KERNELS_CPU_SIMD_MAP_FUNCTIONS_INL_H_
#else
#define MATLANE_KERNELS_CPU_SIMD_MAP_FUNCTIONS_INL_H_
#endif

#include "kernels/cpu/simd/math-inl.h"
#include "kernels/map_functions.h"

HWY_BEFORE_NAMESPACE();
namespace matlane::kernels::cpu::HWY_NAMESPACE {

template <typename S, typename T>
HWY_INLINE Vec<T> RoundedTo(Vec<T> x) {
  S lanes[kLanes<T>];
  Store<T>(x, lanes);
  return Load<T>(lanes);
}

// T is float or double.
template <MapFunction kFunction, typename T>
HWY_INLINE Vec<T> Apply(Vec<T> x, Vec<T> b, T parameter) {
  switch (kFunction) {
    case MapFunction::kScale:
      return hn::Mul(x, Splat(parameter));
    case MapFunction::kRelu:
      return hn::IfThenElse(hn::Lt(x, Splat<T>(0)),
                            parameter == 0 ? Splat<T>(0) : hn::Mul(x, Splat(parameter)), x);
    case MapFunction::kGelu:
      return Gelu(x);
    case MapFunction::kAdd:
      return hn::Add(x, b);
    case MapFunction::kMultiply:
      return hn::Mul(x, b);
    case MapFunction::kRoundToFloat16:
      return RoundedTo<Float16, T>(x);
    case MapFunction::kRoundToBFloat16:
      return RoundedTo<BFloat16, T>(x);
  }
  __builtin_unreachable();
}

}  // namespace matlane::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
