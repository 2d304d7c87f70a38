#include "kernels/cpu/simd/elementwise.h"

#include "kernels/cpu/simd/maps.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/elementwise.cc"
#include "hwy/foreach_target.h"
// Must follow foreach_target.h, which compiles this file once per target.
#include "kernels/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace matlane::kernels::cpu::HWY_NAMESPACE {
namespace {

template <typename T>
void MapAny(MapFunction function, T parameter, Rows<const T> a, Rows<const T> b, int64_t rows,
            int64_t cols, Rows<T> y) {
  ApplyMap<T>(function, parameter, {{{a}, {b}}}, rows, cols, y);
}

template <typename T>
void ScaleAdd(T alpha, const T* x, T beta, const T* c, int64_t count, T* y) {
  if (beta == 0) {
    return ForEachVector<T>(count, [&](int64_t i, auto lanes) MATLANE_LAMBDA {
      lanes.Put(hn::Mul(lanes.Get(x + i), Splat(alpha)), y + i);
    });
  }
  ForEachVector<T>(count, [&](int64_t i, auto lanes) MATLANE_LAMBDA {
    const Vec<T> addend = hn::Mul(lanes.Get(c + i), Splat(beta));
    lanes.Put(hn::MulAdd(lanes.Get(x + i), Splat(alpha), addend), y + i);
  });
}

template <typename T>
HWY_INLINE Vec<T> Normalized(Vec<T> x, Normalization<T> by) {
  const Vec<T> distance = hn::MulSub(x, Splat(by.unit), Splat(by.centre));
  return hn::Mul(hn::Sub(distance, Splat(by.offset)), Splat(by.scale));
}

template <typename T>
void Normalize(const T* x, Normalization<T> by, const T* weight, const T* bias, int64_t count,
               T* y) {
  ForEachVector<T>(count, [&](int64_t i, auto lanes) MATLANE_LAMBDA {
    Vec<T> v = Normalized<T>(lanes.Get(x + i), by);
    if (weight != nullptr) v = hn::Mul(v, lanes.Get(weight + i));
    if (bias != nullptr) v = hn::Add(v, lanes.Get(bias + i));
    lanes.Put(v, y + i);
  });
}

template <typename T>
HWY_INLINE T SumOfFour(const Vec<T>* v) {
  return SumOf<T>(hn::Add(hn::Add(v[0], v[1]), hn::Add(v[2], v[3])));
}

// The sum of term(index, lanes) over an array, in four chains to hide the latency of adding.
template <typename T, typename Term>
HWY_INLINE T SumTerms(int64_t count, Term term) {
  Vec<T> sums[4] = {Splat<T>(0), Splat<T>(0), Splat<T>(0), Splat<T>(0)};
  int64_t done = 0;
  for (; done + 4 * kLanes<T> <= count; done += 4 * kLanes<T>) {
    MATLANE_UNROLL for (int i = 0; i < 4; ++i) {
      sums[i] = hn::Add(sums[i], term(done + i * kLanes<T>, Lanes<T, true>()));
    }
  }
  ForEachVector<T>(count - done, [&](int64_t i, auto lanes) MATLANE_LAMBDA {
    sums[0] = hn::Add(sums[0], term(done + i, lanes));
  });
  return SumOfFour<T>(sums);
}

template <typename T>
T SumAll(const T* x, int64_t count) {
  return SumTerms<T>(count, [&](int64_t i, auto lanes) MATLANE_LAMBDA { return lanes.Get(x + i); });
}

template <typename T>
T Dot(const T* a, const T* b, int64_t count) {
  return SumTerms<T>(count, [&](int64_t i, auto lanes) MATLANE_LAMBDA {
    return hn::Mul(lanes.Get(a + i), lanes.Get(b + i));
  });
}

template <typename T>
Deviations DeviationsFrom(const T* x, T unit, T centre, int64_t count) {
  constexpr int kChains = 4;
  Vec<T> sums[kChains];
  Vec<T> squares[kChains];
  MATLANE_UNROLL for (int v = 0; v < kChains; ++v) sums[v] = squares[v] = Splat<T>(0);
  ForEachRun<T, kChains>(count, [&]<int kVectors>(int64_t i, auto lanes) MATLANE_LAMBDA {
    MATLANE_UNROLL for (int v = 0; v < kVectors; ++v) {
      const Vec<T> distance = lanes.Pad(
          hn::MulSub(lanes.Get(x + i + v * kLanes<T>), Splat(unit), Splat(centre)), Splat<T>(0));
      sums[v] = hn::Add(sums[v], distance);
      squares[v] = hn::MulAdd(distance, distance, squares[v]);
    }
  });
  return {SumOfFour<T>(sums), SumOfFour<T>(squares)};
}

// One loop writes a row and sums the next, so that memory is read and written at the same time.
template <typename T>
void NormalizeRows(const T* x, int64_t rows, int64_t width, double epsilon, const T* weight,
                   const T* bias, T* y) {
  T sum = SumAll(x, width);
  for (int64_t row = 0; row < rows; ++row, x += width, y += width) {
    const auto by = Normalization<T>::Of(sum, width, epsilon, [&](T unit, T centre) {
      return DeviationsFrom(x, unit, centre, width);
    });
    const T* next = row + 1 < rows ? x + width : x;
    sum = SumTerms<T>(width, [&](int64_t i, auto lanes) MATLANE_LAMBDA {
      const Vec<T> v = Normalized<T>(lanes.Get(x + i), by);
      lanes.Put(hn::MulAdd(v, lanes.Get(weight + i), lanes.Get(bias + i)), y + i);
      return lanes.Get(next + i);
    });
  }
}

template <typename T>
constexpr ElementwiseKernels<T> kTable = {MapAny<T>, ScaleAdd<T>,       Normalize<T>,    SumAll<T>,
                                          Dot<T>,    DeviationsFrom<T>, NormalizeRows<T>};

const PerArithmeticType<ElementwiseKernels>& Tables() {
  static constexpr std::tuple kTables = {kTable<double>, kTable<float>};
  return kTables;
}

}  // namespace
}  // namespace matlane::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace matlane::kernels::cpu {

HWY_EXPORT(Tables);

const PerArithmeticType<ElementwiseKernels>& AllElementwiseKernels() {
  return HWY_DYNAMIC_DISPATCH(Tables)();
}

}  // namespace matlane::kernels::cpu
#endif
