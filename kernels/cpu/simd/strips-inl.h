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
template <typename T, int kVectors, typename Visit>
HWY_INLINE void ForEachStrip(int64_t start, int64_t width, Visit strip) {
  for (; start + kVectors * kLanes<T> <= width; start += kVectors * kLanes<T>) {
    strip.template operator()<kVectors>(start, Lanes<T, true>());
  }
  if constexpr (kVectors > 1) {
    ForEachStrip<T, kVectors / 2>(start, width, strip);
  } else if (kLanes<T> != 1 && start < width) {
    strip.template operator()<1>(start, Lanes<T, false>{width - start});
  }
}

// Some vectors of a row, from element `first` on. They lie end to end, but for the last, which is
// `last` elements from the first and may overlap the one before it.
struct Strip {
  int64_t first;
  int64_t last;
  int64_t vectors;

  template <typename T, int kVectors>
  HWY_INLINE int64_t Offset(int vector) const {
    return vector == kVectors - 1 ? last : vector * kLanes<T>;
  }
};

// Covers a row of at least one vector with strips of about equal size, none of over `most` vectors,
// which is at least 3. No strip overlaps another, and no vector passes the row's end. Each has a
// multiple of `step` vectors, if the row and `most` do.
template <typename T, typename Visit>
HWY_INLINE void ForEachEvenStrip(int64_t width, int64_t most, int64_t step, Visit visit) {
  const int64_t vectors = (width + kLanes<T> - 1) / kLanes<T>;
  if (vectors <= most) return visit(Strip{0, width - kLanes<T>, vectors});
  const int64_t strips = (vectors + most - 1) / most;
  const int64_t least = vectors / step / strips * step;
  const int64_t longer = (vectors - least * strips) / step;
  for (int64_t i = 0, first = 0; i < strips; ++i) {
    const int64_t size = least + (i < longer ? step : 0);
    visit(Strip{first, std::min(size * kLanes<T>, width - first) - kLanes<T>, size});
    first += size * kLanes<T>;
  }
}

// Calls visit.operator()<count>() for a count from 1 to kMost.
template <int kMost, typename Visit>
HWY_INLINE void WithConstant(int64_t count, Visit visit) {
  if constexpr (kMost > 1) {
    if (count < kMost) return WithConstant<kMost - 1>(count, visit);
  }
  visit.template operator()<kMost>();
}

// Starts loading every line of a strip of a row of `rows`.
template <typename T, int kVectors, typename S>
class StripPrefetcher {
 public:
  HWY_INLINE StripPrefetcher(Rows<const S> rows, int64_t last)
      : end_(last + kLanes<T> - 1),
        straddles_((reinterpret_cast<uintptr_t>(rows.data) | rows.stride * sizeof(S)) % 64 != 0) {}

  HWY_INLINE void operator()(const S* first) const {
    constexpr int64_t kLine = 64 / sizeof(S);
    MATLANE_UNROLL for (int64_t l = 0; l < kVectors * kLanes<T>; l += kLine) {
      __builtin_prefetch(first + l);
    }
    if (straddles_) __builtin_prefetch(first + end_);
  }

 private:
  int64_t end_;
  bool straddles_;
};

// All ones in the lanes of a row's last vector that the vector before it does not cover.
template <typename T>
HWY_INLINE Vec<T> NewLanesOfLast(int64_t width) {
  const int64_t covered = (kLanes<T> - width % kLanes<T>) % kLanes<T>;
  return hn::VecFromMask(Tag<T>(), hn::Not(hn::FirstN(Tag<T>(), covered)));
}

}  // namespace matlane::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
