// Cuts dense rows into strips whose sums fit the registers. Included once per target.

#if defined(MATLANE_KERNELS_CPU_SIMD_STRIPS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef MATLANE_KERNELS_CPU_SIMD_STRIPS_INL_H_
#undef MATLANE_KERNELS_CPU_SIMD_STRIPS_INL_H_
#else
#define MATLANE_KERNELS_CPU_SIMD_STRIPS_INL_H_
#endif

#include "kernels/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace matlane::kernels::cpu::HWY_NAMESPACE {

// Covers `width` with calls of strip.operator()<kVectors>(first element, lanes), widest first.
template <typename T, int kVectors, typename Strip>
HWY_INLINE void ForEachStrip(int64_t start, int64_t width, Strip strip) {
  for (; start + kVectors * kLanes<T> <= width; start += kVectors * kLanes<T>) {
    strip.template operator()<kVectors>(start, Lanes<T, true>());
  }
  if constexpr (kVectors > 1) {
    ForEachStrip<T, kVectors / 2>(start, width, strip);
  } else if (kLanes<T> != 1 && start < width) {
    strip.template operator()<1>(start, Lanes<T, false>{width - start});
  }
}

}  // namespace matlane::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
