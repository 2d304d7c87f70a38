#include "kernels/cpu/simd/maps.h"

#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/maps.cc"
#include "hwy/foreach_target.h"
// Must follow foreach_target.h, which compiles this file once per target.
#include "kernels/cpu/simd/map_functions-inl.h"

HWY_BEFORE_NAMESPACE();
namespace matlane::kernels::cpu::HWY_NAMESPACE {
namespace {

// Walks down an input's rows. One that is repeated becomes a vector, which every column reads.
template <typename T>
class RowReader {
 public:
  HWY_INLINE RowReader(const MapInput<T>& input, T* vector)
      : row_(input.repeated ? vector : input.rows.data),
        stride_(input.repeated ? 0 : input.rows.stride),
        columns_(input.repeated ? 0 : -1) {}

  HWY_INLINE const T* At(int64_t col) const { return row_ + (col & columns_); }
  HWY_INLINE void NextRow() { row_ += stride_; }

 private:
  const T* row_;
  int64_t stride_;
  int64_t columns_;
};

template <MapFunction kFunction, typename T>
void MapRows(double given_parameter, const MapInputs<T>& inputs, int64_t rows, int64_t cols,
             Rows<T> y) {
  constexpr int kLast = static_cast<int>(InfoOf(kFunction).operands);
  const auto parameter = static_cast<T>(given_parameter);
  HWY_ALIGN T vectors[kLast + 1][kLanes<T>];
  RowReader<T> a(inputs[0], vectors[0]);
  RowReader<T> b(inputs[std::min(kLast, 1)], vectors[std::min(kLast, 1)]);
  RowReader<T> c(inputs[kLast], vectors[kLast]);
  const bool repeats =
      inputs[0].repeated || inputs[std::min(kLast, 1)].repeated || inputs[kLast].repeated;
  for (int64_t i = 0; i < rows; ++i, a.NextRow(), b.NextRow(), c.NextRow()) {
    if (HWY_UNLIKELY(repeats)) {
      MATLANE_UNROLL for (int n = 0; n <= kLast; ++n) {
        if (inputs[n].repeated) Store<T>(Splat(*inputs[n].rows[i]), vectors[n]);
      }
    }
    T* const result = y[i];
    const auto apply = [&](int64_t j, auto lanes) MATLANE_LAMBDA {
      const Vec<T> x = lanes.Get(a.At(j));
      const Vec<T> second = kLast >= 1 ? lanes.Get(b.At(j)) : x;
      const Vec<T> third = kLast >= 2 ? lanes.Get(c.At(j)) : x;
      if constexpr (InfoOf(kFunction).takes_integers()) {
        lanes.Put(ApplyToNumbers<kFunction, T>(x, second, third), result + j);
      } else {
        lanes.Put(ApplyToReals<kFunction, T>(x, second, parameter), result + j);
      }
    };
    // Products end with these two so often that they are worth the code.
    if constexpr (std::is_floating_point_v<T> &&
                  (kFunction == MapFunction::kAdd || kFunction == MapFunction::kMultiply)) {
      ForEachRun<T, 4>(cols, [&]<int kVectors>(int64_t j, auto lanes) MATLANE_LAMBDA {
        MATLANE_UNROLL for (int v = 0; v < kVectors; ++v) apply(j + v * kLanes<T>, lanes);
      });
    } else {
      ForEachVector<T>(cols, apply);
    }
  }
}

template <MapFunction kFunction, typename T>
constexpr typename MapKernels<T>::Kernel KernelOf() {
  constexpr MapFunctionInfo kInfo = InfoOf(kFunction);
  if constexpr (std::is_floating_point_v<T> ||
                (kInfo.takes_integers() && (sizeof(T) > 1 || kInfo.kind != MapKind::kArithmetic))) {
    return MapRows<kFunction, T>;
  } else {
    return nullptr;
  }
}

template <typename T, size_t... kIndex>
constexpr MapKernels<T> TableOf(std::index_sequence<kIndex...> /*functions*/) {
  return {{KernelOf<static_cast<MapFunction>(kIndex), T>()...}};
}

template <typename T>
constexpr MapKernels<T> kTable = TableOf<T>(std::make_index_sequence<std::size(kMapFunctions)>());

const PerMapType<MapKernels>& Tables() {
  static constexpr std::tuple kTables = {kTable<double>, kTable<float>, kTable<int64_t>,
                                         kTable<int32_t>, kTable<uint8_t>};
  return kTables;
}

// DropoutMask::Mix32 of each lane.
template <typename D>
HWY_INLINE hn::Vec<D> Mix32(D d, hn::Vec<D> x) {
  x = hn::Mul(hn::Xor(x, hn::ShiftRight<16>(x)), hn::Set(d, DropoutMask::kFirstFactor));
  x = hn::Mul(hn::Xor(x, hn::ShiftRight<15>(x)), hn::Set(d, DropoutMask::kSecondFactor));
  return hn::Xor(x, hn::ShiftRight<16>(x));
}

template <typename S>
void DropFrom(const DropoutMask& mask, double scale, int64_t first, int64_t count, const S* x,
              S* y) {
  if (mask.threshold() > UINT32_MAX) {
    std::fill_n(y, count, S{});
    return;
  }
  using T = Arithmetic<S>;
  using Bits = hwy::MakeUnsigned<T>;
  const hn::Rebind<uint32_t, Tag<T>> d;
  const auto low_key = hn::Set(d, static_cast<uint32_t>(mask.key()));
  const auto high_key = hn::Set(d, static_cast<uint32_t>((mask.key() >> 32) + (first >> 32)));
  const Vec<Bits> threshold = Splat(static_cast<Bits>(mask.threshold()));
  const Vec<T> factor = Splat(static_cast<T>(scale));
  const auto positions = hn::Iota(d, 0);
  ForEachVector<T>(count, [&](int64_t i, auto lanes) MATLANE_LAMBDA {
    const auto low = hn::Add(positions, hn::Set(d, static_cast<uint32_t>(first + i)));
    const auto hash = Mix32(d, hn::Add(Mix32(d, hn::Xor(low, low_key)), high_key));
    Vec<Bits> draw;
    if constexpr (sizeof(T) == 4) {
      draw = hash;
    } else {
      draw = hn::PromoteTo(Tag<Bits>(), hash);
    }
    const auto dropped = hn::RebindMask(Tag<T>(), hn::Lt(draw, threshold));
    lanes.Put(hn::IfThenZeroElse(dropped, hn::Mul(lanes.Get(x + i), factor)), y + i);
  });
}

void DropAny(const DropoutMask& mask, double scale, int64_t first, int64_t count, Source x,
             Sink y) {
  VisitFloat(x.dtype, [&]<typename S>(S) {
    DropFrom(mask, scale, first, count, static_cast<const S*>(x.data), static_cast<S*>(y.data));
  });
}

}  // namespace
}  // namespace matlane::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace matlane::kernels::cpu {

HWY_EXPORT(Tables);
HWY_EXPORT(DropAny);

const PerMapType<MapKernels>& AllMapKernels() { return HWY_DYNAMIC_DISPATCH(Tables)(); }

void Drop(const DropoutMask& mask, double scale, int64_t first, int64_t count, Source x, Sink y) {
  HWY_DYNAMIC_DISPATCH(DropAny)(mask, scale, first, count, x, y);
}

}  // namespace matlane::kernels::cpu
#endif
