// The innermost loop of a dense product: a few rows of its sums, held in registers. Included once
// per target.

#if defined(MATLANE_KERNELS_CPU_SIMD_REGISTER_TILE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef MATLANE_KERNELS_CPU_SIMD_REGISTER_TILE_INL_H_
#undef MATLANE_KERNELS_CPU_SIMD_REGISTER_TILE_INL_H_
#else
#define MATLANE_KERNELS_CPU_SIMD_REGISTER_TILE_INL_H_
#endif

#include "kernels/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace matlane::kernels::cpu::HWY_NAMESPACE {

// The sums, a row of b and an element of a fill 15 of AVX2's 16 registers, or 29 of AVX-512's 32.
inline constexpr int kTileVectors = kHasWideVectors ? 4 : 2;
template <typename T>
inline constexpr int64_t kPanelWidth = kTileVectors* kLanes<T>;

// How many steps along the depth are unrolled.
inline constexpr int kRun = 8;

// Hides where an address or offset comes from. Otherwise GCC works out that of every row and step
// before a loop, and then has no registers to keep them in.
template <typename Value>
HWY_INLINE Value Opaque(Value value) {
  asm volatile("" : "+r"(value));
  return value;
}

// sum += a * b, here and in sum's own register. Left to itself GCC overwrites a factor instead, and
// the moves and spills that follow cost a tenth of the speed.
template <typename T>
HWY_INLINE void AddProduct(Vec<T> a, Vec<T> b, Vec<T>& sum) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  if constexpr (std::is_same_v<T, float>) {
    asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
  } else if constexpr (std::is_same_v<T, double>) {
    asm volatile("vfmadd231pd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
  } else {
    const Vec<T> products = MultiplyAdd<T>(a, b, Splat<T>(0));
    asm volatile("vpaddd %1, %0, %0" : "+v"(sum.raw) : "v"(products.raw));
  }
#else
  sum = MultiplyAdd<T>(a, b, sum);
#endif
}

// Calls visit(i, row i) for the first kRows rows.
template <int kRows, typename S, typename Visit>
HWY_INLINE void ForEachRow(Rows<S> rows, Visit visit) {
  MATLANE_UNROLL for (int i = 0; i < kRows; ++i) {
    rows.data = Opaque(i == 0 ? rows.data : rows[1]);
    visit(i, rows.data);
  }
}

template <int kRows, int64_t kCols, typename S>
HWY_INLINE void PrefetchTile(Rows<S> rows) {
  constexpr int64_t kLine = 64 / sizeof(S);
  ForEachRow<kRows>(rows, [](int, S* row) MATLANE_LAMBDA {
    MATLANE_UNROLL for (int64_t j = 0; j < kCols; j += kLine) __builtin_prefetch(row + j);
  });
}

template <typename T, int kRows, int kVectors>
class RegisterTile {
 public:
  // The implicit one is not compiled for the target, and so cannot construct Arm's vectors.
  HWY_INLINE RegisterTile() {}  // NOLINT(modernize-use-equals-default)

  // Becomes a b, and calls each_run() before every kRun steps.
  template <typename EachRun>
  HWY_INLINE void Multiply(Rows<const T> a, Rows<const T> b, uint64_t depth, EachRun each_run) {
    int64_t row_starts[kRows];
    MATLANE_UNROLL for (int i = 0; i < kRows; ++i) {
      row_starts[i] = i * a.stride;
      MATLANE_UNROLL for (int v = 0; v < kVectors; ++v) sums_[i][v] = Splat<T>(0);
    }
    const auto step = [&](int l) MATLANE_LAMBDA {
      MATLANE_UNROLL for (int i = 1; i < kRows; ++i) row_starts[i] = Opaque(row_starts[i]);
      Step(a.data + l, row_starts, b.data);
      b.data = Opaque(b[1]);
    };
    for (const T* end = a.data + depth / kRun * kRun; a.data != end; a.data += kRun) {
      each_run();
      MATLANE_UNROLL for (int l = 0; l < kRun; ++l) step(l);
    }
    for (const T* end = a.data + depth % kRun; a.data != end; ++a.data) step(0);
  }

  HWY_INLINE void Add(Rows<const T> y) {
    ForEachRow<kRows>(y, [&](int i, const T* row) MATLANE_LAMBDA {
      MATLANE_UNROLL for (int v = 0; v < kVectors; ++v) {
        sums_[i][v] = hn::Add(Load<T>(row + v * kLanes<T>), sums_[i][v]);
      }
    });
  }

  template <typename S>
  HWY_INLINE void StoreTo(Rows<S> y) const {
    ForEachRow<kRows>(y, [&](int i, S* row) MATLANE_LAMBDA {
      MATLANE_UNROLL for (int v = 0; v < kVectors; ++v) Store<T>(sums_[i][v], row + v * kLanes<T>);
    });
  }

 private:
  // Holds all the factors of the shorter side, and one of the other at a time.
  HWY_INLINE void Step(const T* a, const int64_t* row_starts, const T* b) {
    constexpr int kVectorsAhead = 16;
    constexpr bool kTall = kRows >= kVectors;
    Vec<T> left[kRows];
    Vec<T> right[kVectors];
    MATLANE_UNROLL for (int n = 0; n < kRows * kVectors; ++n) {
      const int i = kTall ? n / kVectors : n % kRows;
      const int v = kTall ? n % kVectors : n / kRows;
      if (v == 0) left[i] = Splat(a[row_starts[i]]);
      if (i == 0) right[v] = Load<T>(b + v * kLanes<T>);
      // A line for each vector is more than the hardware fetches from the L2 cache in time.
      if (kHasWideVectors && i == 1) __builtin_prefetch(b + (v + kVectorsAhead) * kLanes<T>);
      AddProduct<T>(left[i], right[v], sums_[i][v]);
    }
  }

  Vec<T> sums_[kRows][kVectors];
};

}  // namespace matlane::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
