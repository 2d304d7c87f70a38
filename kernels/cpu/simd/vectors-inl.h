// Vector loads, stores and shuffles for every storage type. Included once per target.

#if defined(MATLANE_KERNELS_CPU_SIMD_VECTORS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef MATLANE_KERNELS_CPU_SIMD_VECTORS_INL_H_
#undef MATLANE_KERNELS_CPU_SIMD_VECTORS_INL_H_
#else
#define MATLANE_KERNELS_CPU_SIMD_VECTORS_INL_H_
#endif

#include <algorithm>
#include <cstring>

#include "hwy/highway.h"
#include "kernels/cpu/simd/types.h"

HWY_BEFORE_NAMESPACE();
namespace matlane::kernels::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <typename T>
using Tag = hn::ScalableTag<T>;
template <typename T>
using Vec = hn::Vec<Tag<T>>;
template <typename T>
inline constexpr int64_t kLanes = hn::MaxLanes(Tag<T>());
static_assert(kLanes<float> <= kPadding);

// Highway numbers an architecture's targets from the best up, so these take in later ones too.
inline constexpr bool kHasAvx2 = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2;
// With 32 registers, of a cache line each.
inline constexpr bool kHasWideVectors = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3;

// Elsewhere Highway converts float16 in software, and mishandles infinity and NaN.
inline constexpr bool kHasFloat16Instructions = kHasAvx2;

template <typename T>
HWY_INLINE Vec<T> Splat(T value) {
  return hn::Set(Tag<T>(), value);
}

template <typename T>
HWY_INLINE T SumOf(Vec<T> v) {
  return hn::GetLane(hn::SumOfLanes(Tag<T>(), v));
}

// One vector of T, from elements of T or of a type that it casts as CastScalar does.
template <typename T, typename S>
HWY_INLINE Vec<T> Load(const S* from) {
  const Tag<T> d;
  const hn::RebindToSigned<Tag<T>> di;
  if constexpr (std::is_same_v<S, T>) {
    return hn::LoadU(d, from);
  } else if constexpr (std::is_same_v<S, bool>) {
    return Load<T>(reinterpret_cast<const uint8_t*>(from));
  } else if constexpr (std::is_same_v<S, hwy::MakeSigned<T>>) {
    return hn::ConvertTo(d, hn::LoadU(di, from));
  } else if constexpr (sizeof(T) == 8 && sizeof(S) == 1) {
    const auto bytes = hn::LoadU(hn::Rebind<S, Tag<T>>(), from);
    return hn::PromoteTo(d, hn::PromoteTo(hn::Rebind<int32_t, Tag<T>>(), bytes));
  } else if constexpr ((sizeof(T) == 8 && sizeof(S) == 4) ||
                       (std::is_same_v<T, int32_t> && sizeof(S) == 1)) {
    return hn::PromoteTo(d, hn::LoadU(hn::Rebind<S, Tag<T>>(), from));
  } else if constexpr (std::is_same_v<T, float> && std::is_same_v<S, BFloat16>) {
    const auto bits = hn::LoadU(hn::Rebind<uint16_t, Tag<T>>(), &from->bits);
    return hn::BitCast(d, hn::ShiftLeft<16>(hn::PromoteTo(di, bits)));
  } else if constexpr (std::is_same_v<T, float> && std::is_same_v<S, Float16> &&
                       kHasFloat16Instructions) {
    const auto bits = hn::LoadU(hn::Rebind<uint16_t, Tag<T>>(), &from->bits);
    return hn::PromoteTo(d, hn::BitCast(hn::Rebind<hwy::float16_t, Tag<T>>(), bits));
  } else if constexpr (std::is_same_v<T, float> && sizeof(S) == 1) {
    return hn::ConvertTo(d, hn::PromoteTo(di, hn::LoadU(hn::Rebind<S, Tag<T>>(), from)));
  } else {
    T lanes[kLanes<T>];
    for (int64_t i = 0; i < kLanes<T>; ++i) lanes[i] = static_cast<T>(from[i]);
    return hn::LoadU(d, lanes);
  }
}

// Rounds to nearest, ties to even. S is a float type or bool; or both are integers, and it wraps.
template <typename T, typename S>
HWY_INLINE void Store(Vec<T> v, S* to) {
  const hn::Rebind<uint16_t, Tag<T>> d16;
  if constexpr (std::is_same_v<S, T>) {
    hn::StoreU(v, Tag<T>(), to);
  } else if constexpr (std::is_same_v<S, bool>) {
    using Bits = hwy::MakeUnsigned<T>;
    const auto zero = hn::RebindMask(Tag<Bits>(), hn::Eq(v, hn::Zero(Tag<T>())));
    Store<Bits>(hn::IfThenZeroElse(zero, Splat<Bits>(1)), reinterpret_cast<uint8_t*>(to));
  } else if constexpr (std::is_integral_v<T> && std::is_integral_v<S> && sizeof(S) < sizeof(T)) {
    const hn::Rebind<std::make_unsigned_t<S>, Tag<T>> narrow;
    hn::StoreU(hn::TruncateTo(narrow, hn::BitCast(hn::RebindToUnsigned<Tag<T>>(), v)), narrow,
               reinterpret_cast<std::make_unsigned_t<S>*>(to));
  } else if constexpr (std::is_same_v<T, float> && std::is_same_v<S, BFloat16>) {
    const hn::RebindToUnsigned<Tag<T>> du;
    const auto bits = hn::BitCast(du, v);
    const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(du, 1));
    const auto rounded =
        hn::IfThenElse(hn::RebindMask(du, hn::IsNaN(v)), hn::Or(bits, hn::Set(du, 0x400000)),
                       hn::Add(bits, hn::Add(odd, hn::Set(du, 0x7fff))));
    const auto upper = hn::BitCast(hn::RebindToSigned<Tag<T>>(), hn::ShiftRight<16>(rounded));
    hn::StoreU(hn::DemoteTo(d16, upper), d16, &to->bits);
  } else if constexpr (std::is_same_v<T, float> && std::is_same_v<S, Float16> &&
                       kHasFloat16Instructions) {
    const auto narrow = hn::DemoteTo(hn::Rebind<hwy::float16_t, Tag<T>>(), v);
    hn::StoreU(hn::BitCast(d16, narrow), d16, &to->bits);
  } else {
    T lanes[kLanes<T>];
    hn::StoreU(v, Tag<T>(), lanes);
    for (int64_t i = 0; i < kLanes<T>; ++i) to[i] = static_cast<S>(lanes[i]);
  }
}

// Copies fewer than kLimit elements, a power of two, in at most log2(kLimit) moves.
template <int64_t kLimit, typename S>
HWY_INLINE void CopyFewerThan(const S* from, int64_t count, S* to) {
  if constexpr (kLimit > 1) {
    const int64_t half = count & (kLimit / 2);
    if (half != 0) std::memcpy(to, from, kLimit / 2 * sizeof(S));
    CopyFewerThan<kLimit / 2>(from + half, count, to + half);
  }
}

// Out of line, since it is long and rarely runs.
template <typename S, int64_t kCount>
HWY_NOINLINE void CopyAndPad(const S* from, int64_t count, S (&to)[kCount]) {
  std::memset(to, 0, sizeof(to));
  CopyFewerThan<kCount>(from, count, to);
}

// Reads only `count` elements, fewer than a vector holds. The other lanes are zero.
template <typename T, typename S>
HWY_INLINE Vec<T> LoadFirst(const S* from, int64_t count) {
  // AVX2 has no masked load of narrower lanes, for which Highway reads the whole vector.
  if constexpr (std::is_same_v<S, T> && kHasAvx2 && (kHasWideVectors || sizeof(T) >= 4)) {
    // AVX2 lets a masked lane fault, which it cannot while the vector lies within one page.
    constexpr uintptr_t kPage = 4096;
    if (HWY_LIKELY(reinterpret_cast<uintptr_t>(from) % kPage <= kPage - sizeof(Vec<T>))) {
      return hn::MaskedLoad(hn::FirstN(Tag<T>(), count), Tag<T>(), from);
    }
  }
  S lanes[kLanes<T>];
  CopyAndPad(from, count, lanes);
  return Load<T>(lanes);
}

// A whole vector, or the last few elements of an array: what ForEachVector passes to its body.
template <typename T, bool kWhole>
struct Lanes {
  int64_t count = kLanes<T>;

  template <typename S>
  HWY_INLINE Vec<T> Get(const S* from) const {
    if constexpr (kWhole) return Load<T>(from);
    return LoadFirst<T>(from, count);
  }

  template <typename S>
  HWY_INLINE void Put(Vec<T> v, S* to) const {
    if constexpr (kWhole) return Store<T>(v, to);
    S lanes[kLanes<T>];
    Store<T>(v, lanes);
    CopyFewerThan<kLanes<T>>(lanes, count, to);
  }

  // Replaces the lanes past the end.
  HWY_INLINE Vec<T> Pad(Vec<T> v, Vec<T> padding) const {
    if constexpr (kWhole) return v;
    return hn::IfThenElse(hn::FirstN(Tag<T>(), count), v, padding);
  }
};

// For a lambda that handles vectors: it must be compiled for the target, and inlined.
#define MATLANE_LAMBDA HWY_ATTR __attribute__((always_inline))

// Calls body(index, lanes) for each vector of an array of `count` elements.
template <typename T, typename Body>
HWY_INLINE void ForEachVector(int64_t count, Body body) {
  int64_t i = 0;
  for (; i + kLanes<T> <= count; i += kLanes<T>) body(i, Lanes<T, true>());
  if (HWY_UNLIKELY(kLanes<T> != 1 && i < count)) body(i, Lanes<T, false>{count - i});
}

// Like ForEachVector, but calls body.operator()<kCount>(index, lanes) for kVectors vectors at once
// while it can, and then for one. A loop over several rows then takes whole cache lines from each.
template <typename T, int kVectors, typename Body>
HWY_INLINE void ForEachRun(int64_t count, Body body) {
  int64_t done = 0;
  for (; done + kVectors * kLanes<T> <= count; done += kVectors * kLanes<T>) {
    body.template operator()<kVectors>(done, Lanes<T, true>());
  }
  ForEachVector<T>(count - done, [&](int64_t i, auto lanes) MATLANE_LAMBDA {
    body.template operator()<1>(done + i, lanes);
  });
}

// sum + a * b. An int32 lane holds two int16 factors, and gains both products, wrapping.
template <typename T>
HWY_INLINE Vec<T> MultiplyAdd(Vec<T> a, Vec<T> b, Vec<T> sum) {
  if constexpr (std::is_floating_point_v<T>) {
    return hn::MulAdd(a, b, sum);
  } else {
    const Tag<T> d;
#if HWY_TARGET == HWY_SCALAR
    const T x = hn::GetLane(a);
    const T y = hn::GetLane(b);
    const T products = static_cast<int16_t>(x) * static_cast<int16_t>(y) + (x >> 16) * (y >> 16);
    return hn::Add(sum, hn::Set(d, products));
#else
    const hn::Repartition<int16_t, Tag<T>> d16;
    auto second = hn::Zero(d);
    const auto first = hn::ReorderWidenMulAccumulate(d, hn::BitCast(d16, a), hn::BitCast(d16, b),
                                                     hn::Zero(d), second);
    return hn::Add(sum, hn::RearrangeToOddPlusEven(first, second));
#endif
  }
}

#if HWY_TARGET != HWY_SCALAR
// The sum of a vector's 16-byte blocks.
template <typename D>
HWY_INLINE auto AddBlocks(D /*d*/, hn::Vec<D> v) {
  if constexpr (sizeof(v) == 16) {
    return v;
  } else {
    const hn::Half<D> half;
    return AddBlocks(half, hn::Add(hn::LowerHalf(half, v), hn::UpperHalf(half, v)));
  }
}

template <typename T>
HWY_INLINE Vec<T> AddInterleaved(Vec<T> a, Vec<T> b) {
  return hn::Add(hn::InterleaveLower(Tag<T>(), a, b), hn::InterleaveUpper(Tag<T>(), a, b));
}
#endif

// sums[i] = the sum of the lanes of v[i], with a third of the shuffles of four separate sums.
template <typename T>
HWY_INLINE void StoreFourSums(const Vec<T>* v, T* sums) {
#if HWY_TARGET == HWY_SCALAR
  for (int i = 0; i < 4; ++i) sums[i] = hn::GetLane(v[i]);
#else
  const hn::Full128<T> block;
  if constexpr (sizeof(T) == 8) {
    hn::StoreU(AddBlocks(Tag<T>(), AddInterleaved<T>(v[0], v[1])), block, sums);
    hn::StoreU(AddBlocks(Tag<T>(), AddInterleaved<T>(v[2], v[3])), block, sums + 2);
  } else {
    const auto all =
        AddInterleaved<T>(AddInterleaved<T>(v[0], v[2]), AddInterleaved<T>(v[1], v[3]));
    hn::StoreU(AddBlocks(Tag<T>(), all), block, sums);
  }
#endif
}

// y[i][j] = dot(a[i], b[j]) for kRows rows of a and kCols of b, a multiple of four. It takes eight
// sums in flight to keep two FMA units busy.
template <typename T, int kRows, int kCols, typename A, typename B>
HWY_INLINE void DotTile(Rows<const A> a, const B* const (&b)[kCols], int64_t width, Rows<T> y) {
  Vec<T> sums[kRows][kCols];
  MATLANE_UNROLL for (int i = 0; i < kRows * kCols; ++i) sums[i / kCols][i % kCols] = Splat<T>(0);
  ForEachRun<T, 4 / kRows>(width, [&]<int kVectors>(int64_t l, auto lanes) MATLANE_LAMBDA {
    Vec<T> left[kRows][kVectors];
    MATLANE_UNROLL for (int i = 0; i < kRows; ++i) {
      MATLANE_UNROLL for (int v = 0; v < kVectors; ++v) left[i][v] =
          lanes.Get(a[i] + l + v * kLanes<T>);
    }
    MATLANE_UNROLL for (int j = 0; j < kCols; ++j) {
      MATLANE_UNROLL for (int v = 0; v < kVectors; ++v) {
        const Vec<T> right = lanes.Get(b[j] + l + v * kLanes<T>);
        MATLANE_UNROLL for (int i = 0; i < kRows; ++i) {
          sums[i][j] = MultiplyAdd<T>(left[i][v], right, sums[i][j]);
        }
      }
    }
  });
  MATLANE_UNROLL for (int i = 0; i < kRows; ++i) {
    MATLANE_UNROLL for (int j = 0; j < kCols; j += 4) StoreFourSums<T>(sums[i] + j, y[i] + j);
  }
}

// Starts loading the first lines of a row. The hardware follows a longer one by itself.
template <typename S>
HWY_INLINE void PrefetchRow(const S* row, int64_t width) {
  constexpr int64_t kLine = 64 / sizeof(S);
  MATLANE_UNROLL for (int line = 0; line < 4; ++line) {
    if (line * kLine < width) __builtin_prefetch(row + line * kLine);
  }
}

}  // namespace matlane::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
