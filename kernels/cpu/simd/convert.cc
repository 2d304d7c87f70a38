#include "kernels/cpu/simd/convert.h"

#include <bit>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/convert.cc"
#include "hwy/foreach_target.h"
// Must follow foreach_target.h, which compiles this file once per target.
#include "kernels/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace matlane::kernels::cpu::HWY_NAMESPACE {
namespace {

// Vectors in one step of a loop. Only the cheap conversions gain from more than one.
template <typename T, typename S>
constexpr int kUnrolled = kHasFloat16Instructions&& std::is_same_v<T, float> && sizeof(S) <= 4 ? 4
                                                                                               : 1;

template <typename T, typename S>
void WidenFrom(Source source, int64_t rows, int64_t cols, T offset, Rows<T> to) {
  const Rows<const S> from = {static_cast<const S*>(source.data), source.stride};
  for (int64_t i = 0; i < rows; ++i) {
    ForEachRun<T, kUnrolled<T, S>>(cols, [&]<int kVectors>(int64_t j, auto lanes) MATLANE_LAMBDA {
      MATLANE_UNROLL for (int64_t v = 0; v < kVectors * kLanes<T>; v += kLanes<T>) {
        const Vec<T> x = lanes.Get(from[i] + j + v);
        lanes.Put(std::is_integral_v<S> ? hn::Sub(x, Splat(offset)) : x, to[i] + j + v);
      }
    });
  }
}

// Whether Load and Store go between them.
template <typename T, typename S>
constexpr bool kConverts = std::is_floating_point_v<T> || std::is_same_v<T, S> ||
                           std::is_same_v<S, bool> || (std::is_integral_v<S> && sizeof(T) > 1);

template <typename T>
void Widen(Source from, int64_t rows, int64_t cols, T offset, Rows<T> to) {
  VisitDType(from.dtype, [&]<typename S>(S) {
    if constexpr (kConverts<T, S>) WidenFrom<T, S>(from, rows, cols, offset, to);
  });
}

template <typename T, typename S>
void NarrowTo(Rows<const T> from, int64_t rows, int64_t cols, Sink sink) {
  const Rows<S> to = {static_cast<S*>(sink.data), sink.stride};
  for (int64_t i = 0; i < rows; ++i) {
    ForEachRun<T, kUnrolled<T, S>>(cols, [&]<int kVectors>(int64_t j, auto lanes) MATLANE_LAMBDA {
      MATLANE_UNROLL for (int64_t v = 0; v < kVectors * kLanes<T>; v += kLanes<T>) {
        lanes.Put(lanes.Get(from[i] + j + v), to[i] + j + v);
      }
    });
  }
}

template <typename S>
void NarrowToByte(Rows<const float> from, int64_t rows, int64_t cols, Sink sink) {
  const Rows<S> to = {static_cast<S*>(sink.data), sink.stride};
  const hn::Rebind<S, Tag<float>> d8;
  for (int64_t i = 0; i < rows; ++i) {
    ForEachVector<float>(cols, [&](int64_t j, auto lanes) MATLANE_LAMBDA {
      const Vec<float> v = lanes.Get(from[i] + j);
      const Vec<float> clamped = hn::Clamp(hn::IfThenZeroElse(hn::IsNaN(v), v),
                                           Splat<float>(std::numeric_limits<S>::min()),
                                           Splat<float>(std::numeric_limits<S>::max()));
      // Adding and taking away 1.5 * 2^23 rounds to an integer, ties to even.
      const Vec<float> rounder = Splat(0x1.8p23F);
      const Vec<float> rounded = hn::Sub(hn::Add(clamped, rounder), rounder);
      S bytes[kLanes<float>];
      hn::StoreU(hn::DemoteTo(d8, hn::ConvertTo(Tag<int32_t>(), rounded)), d8, bytes);
      std::memcpy(to[i] + j, bytes, lanes.count);
    });
  }
}

template <typename T>
void Narrow(Rows<const T> from, int64_t rows, int64_t cols, Sink to) {
  if constexpr (std::is_same_v<T, float>) {
    if (to.dtype == DType::kInt8) return NarrowToByte<int8_t>(from, rows, cols, to);
    if (to.dtype == DType::kUInt8) return NarrowToByte<uint8_t>(from, rows, cols, to);
  }
  VisitDType(to.dtype, [&]<typename S>(S) {
    if constexpr (std::is_integral_v<T> ? kConverts<T, S>
                                        : IsFloat(kDTypeOf<S>) || std::is_same_v<S, bool>) {
      NarrowTo<T, S>(from, rows, cols, to);
    }
  });
}

HWY_INLINE int32_t Pair(int32_t first, int32_t second) { return (first & 0xffff) | (second << 16); }

template <typename S>
void PairColumnsOf(Source source, int64_t rows, int64_t cols, int32_t offset, Rows<int32_t> to) {
  const Rows<const S> from = {static_cast<const S*>(source.data), source.stride};
  for (int64_t i = 0; i < rows; ++i) {
    int64_t j = 0;
#if HWY_TARGET != HWY_SCALAR
    const Tag<int16_t> d16;
    for (; j + kLanes<int16_t> <= cols; j += kLanes<int16_t>) {
      const auto wide = hn::PromoteTo(d16, hn::LoadU(hn::Rebind<S, Tag<int16_t>>(), from[i] + j));
      Store<int32_t>(hn::BitCast(Tag<int32_t>(), hn::Sub(wide, Splat<int16_t>(offset))),
                     to[i] + j / 2);
    }
#endif
    for (; j < cols; j += 2) {
      to[i][j / 2] = Pair(from[i][j] - offset, j + 1 < cols ? from[i][j + 1] - offset : 0);
    }
  }
}

template <typename S>
void PairRowsOf(Source source, int64_t rows, int64_t cols, int32_t offset, Rows<int32_t> to) {
  const Rows<const S> from = {static_cast<const S*>(source.data), source.stride};
  const Tag<int32_t> d;
  const auto load = [&](const S* at) MATLANE_LAMBDA {
    return hn::Sub(hn::PromoteTo(d, hn::LoadU(hn::Rebind<S, Tag<int32_t>>(), at)), Splat(offset));
  };
  for (int64_t i = 0; i < rows; i += 2) {
    const bool paired = i + 1 < rows;
    int64_t j = 0;
    for (; paired && j + kLanes<int32_t> <= cols; j += kLanes<int32_t>) {
      const auto first = hn::And(load(from[i] + j), Splat(0xffff));
      Store<int32_t>(hn::Or(first, hn::ShiftLeft<16>(load(from[i + 1] + j))), to[i / 2] + j);
    }
    for (; j < cols; ++j) {
      to[i / 2][j] = Pair(from[i][j] - offset, paired ? from[i + 1][j] - offset : 0);
    }
  }
}

void PairColumnsOfAny(Source from, int64_t rows, int64_t cols, int32_t offset, Rows<int32_t> to) {
  const auto pair = from.dtype == DType::kInt8 ? PairColumnsOf<int8_t> : PairColumnsOf<uint8_t>;
  pair(from, rows, cols, offset, to);
}

void PairRowsOfAny(Source from, int64_t rows, int64_t cols, int32_t offset, Rows<int32_t> to) {
  const auto pair = from.dtype == DType::kInt8 ? PairRowsOf<int8_t> : PairRowsOf<uint8_t>;
  pair(from, rows, cols, offset, to);
}

#if HWY_TARGET != HWY_SCALAR
// A vector whose 16-byte blocks lie `stride` elements apart.
template <typename D>
HWY_INLINE hn::Vec<D> LoadBlocks(D d, const hn::TFromD<D>* from, int64_t stride) {
  if constexpr (sizeof(hn::Vec<D>) == 16) {
    return hn::LoadU(d, from);
  } else {
    const hn::Half<D> half;
    const int64_t upper = sizeof(hn::Vec<D>) / 32 * stride;
    return hn::Combine(d, LoadBlocks(half, from + upper, stride), LoadBlocks(half, from, stride));
  }
}

// Transposes a vector's worth of rows by a block's worth of columns. The loads cross the blocks, so
// that only the cheap shuffles within a block are left.
template <typename U>
HWY_INLINE void TransposeStrip(Rows<const U> from, Rows<U> to) {
  constexpr int kSide = 16 / sizeof(U);
  const Tag<U> d;
  Vec<U> v[kSide];
  MATLANE_UNROLL for (int i = 0; i < kSide; ++i) v[i] = LoadBlocks(d, from[i], kSide * from.stride);
  constexpr int kRounds = std::countr_zero(unsigned{kSide});
  MATLANE_UNROLL for (int round = 0; round < kRounds; ++round) {
    Vec<U> mixed[kSide];
    MATLANE_UNROLL for (int i = 0; i < kSide / 2; ++i) {
      mixed[2 * i] = hn::InterleaveLower(d, v[i], v[i + kSide / 2]);
      mixed[2 * i + 1] = hn::InterleaveUpper(d, v[i], v[i + kSide / 2]);
    }
    MATLANE_UNROLL for (int i = 0; i < kSide; ++i) v[i] = mixed[i];
  }
  MATLANE_UNROLL for (int i = 0; i < kSide; ++i) hn::StoreU(v[i], d, to[i]);
}
#endif

template <typename U>
void TransposeAs(Source source, int64_t rows, int64_t cols, Sink sink) {
  const Rows<const U> from = {static_cast<const U*>(source.data), source.stride};
  const Rows<U> to = {static_cast<U*>(sink.data), sink.stride};
  int64_t whole_rows = 0;
  int64_t whole_cols = 0;
#if HWY_TARGET != HWY_SCALAR
  constexpr int64_t kSide = 16 / sizeof(U);
  whole_rows = rows - rows % kLanes<U>;
  whole_cols = cols - cols % kSide;
  for (int64_t i = 0; i < whole_rows; i += kLanes<U>) {
    for (int64_t j = 0; j < whole_cols; j += kSide) TransposeStrip(from.From(i, j), to.From(j, i));
  }
#endif
  for (int64_t i = whole_cols == cols ? whole_rows : 0; i < rows; ++i) {
    for (int64_t j = i < whole_rows ? whole_cols : 0; j < cols; ++j) {
      std::memcpy(to[j] + i, from[i] + j, sizeof(U));
    }
  }
}

void TransposeAny(Source from, int64_t rows, int64_t cols, Sink to) {
  const int64_t size = SizeOf(from.dtype);
  if (size == 1) return TransposeAs<uint8_t>(from, rows, cols, to);
  if (size == 2) return TransposeAs<uint16_t>(from, rows, cols, to);
  if (size == 4) return TransposeAs<uint32_t>(from, rows, cols, to);
  TransposeAs<uint64_t>(from, rows, cols, to);
}

template <typename T>
constexpr ConvertKernels<T> kTable = {Widen<T>, Narrow<T>};

const PerMapType<ConvertKernels>& Tables() {
  static constexpr std::tuple kTables = {kTable<double>, kTable<float>, kTable<int64_t>,
                                         kTable<int32_t>, kTable<uint8_t>};
  return kTables;
}

}  // namespace
}  // namespace matlane::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace matlane::kernels::cpu {

HWY_EXPORT(Tables);
HWY_EXPORT(PairColumnsOfAny);
HWY_EXPORT(PairRowsOfAny);
HWY_EXPORT(TransposeAny);

const PerMapType<ConvertKernels>& AllConvertKernels() { return HWY_DYNAMIC_DISPATCH(Tables)(); }

void PairColumns(Source from, int64_t rows, int64_t cols, int32_t offset, Rows<int32_t> to) {
  HWY_DYNAMIC_DISPATCH(PairColumnsOfAny)(from, rows, cols, offset, to);
}

void PairRows(Source from, int64_t rows, int64_t cols, int32_t offset, Rows<int32_t> to) {
  HWY_DYNAMIC_DISPATCH(PairRowsOfAny)(from, rows, cols, offset, to);
}

void Transpose(Source from, int64_t rows, int64_t cols, Sink to) {
  HWY_DYNAMIC_DISPATCH(TransposeAny)(from, rows, cols, to);
}

}  // namespace matlane::kernels::cpu
#endif
