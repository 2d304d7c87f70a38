#include "kernels/cpu/simd/column_window.h"

#include <bit>
#include <cstring>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/column_window.cc"
#include "hwy/foreach_target.h"
// Must follow foreach_target.h, which compiles this file once per target.
#include "kernels/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace matlane::kernels::cpu::HWY_NAMESPACE {
namespace {

// A bit for each of kWindowStep elements, from a mask for each vector of them.
template <typename T, typename MaskAt>
HWY_INLINE uint64_t BitsOf(MaskAt mask_at) {
  uint64_t bits = 0;
  MATLANE_UNROLL for (int64_t i = 0; i < kWindowStep; i += kLanes<T>) {
    uint8_t bytes[sizeof(bits)] = {};
    hn::StoreMaskBits(Tag<T>(), mask_at(i), bytes);
    uint64_t part = 0;
    std::memcpy(&part, bytes, (kLanes<T> + 7) / 8);
    bits |= part << i;
  }
  return bits;
}

HWY_INLINE uint64_t TakeMarks(uint8_t* marks) {
  const Tag<uint8_t> d;
  const uint64_t unmarked = BitsOf<uint8_t>(
      [&](int64_t i) MATLANE_LAMBDA { return hn::Eq(hn::LoadU(d, marks + i), hn::Zero(d)); });
  std::memset(marks, 0, kWindowStep);
  return ~unmarked;
}

int64_t CountMarked(const ColumnWindow& window) {
  int64_t count = 0;
  for (int64_t i = 0; i < window.width; i += kWindowStep) {
    count += std::popcount(TakeMarks(window.marks + i));
  }
  return count;
}

int64_t TakeMarked(const ColumnWindow& given, int32_t* columns, double* sums) {
  const ColumnWindow window = given;
  int64_t count = 0;
  for (int64_t i = 0; i < window.width; i += kWindowStep) {
    for (uint64_t bits = TakeMarks(window.marks + i); bits != 0; bits &= bits - 1) {
      const int64_t place = i + std::countr_zero(bits);
      columns[count] = static_cast<int32_t>(window.first_column + place);
      sums[count++] = std::exchange(window.sums[place], 0);
    }
  }
  return count;
}

int64_t TakeAbove(const ColumnWindow& given, double floor, int32_t* columns, double* sums) {
  const ColumnWindow window = given;
  const Tag<double> d;
  int64_t count = 0;
  for (int64_t i = 0; i < window.width; i += kWindowStep) {
    double* const run = window.sums + i;
    const auto low_at = [&](int64_t j)
                            MATLANE_LAMBDA { return hn::Le(hn::LoadU(d, run + j), Splat(floor)); };
    auto all_low = low_at(0);
    MATLANE_UNROLL for (int64_t j = kLanes<double>; j < kWindowStep; j += kLanes<double>) {
      all_low = hn::And(all_low, low_at(j));
    }
    if (!hn::AllTrue(d, all_low)) {
      for (uint64_t bits = ~BitsOf<double>(low_at); bits != 0; bits &= bits - 1) {
        const int place = std::countr_zero(bits);
        columns[count] = static_cast<int32_t>(window.first_column + i + place);
        sums[count++] = run[place];
      }
    }
    MATLANE_UNROLL for (int64_t j = 0; j < kWindowStep; j += kLanes<double>) {
      hn::StoreU(hn::Zero(d), d, run + j);
    }
  }
  return count;
}

const ColumnWindowKernels& WindowTable() {
  static constexpr ColumnWindowKernels kTable = {CountMarked, TakeMarked, TakeAbove};
  return kTable;
}

}  // namespace
}  // namespace matlane::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace matlane::kernels::cpu {

HWY_EXPORT(WindowTable);

const ColumnWindowKernels& ColumnWindows() { return HWY_DYNAMIC_DISPATCH(WindowTable)(); }

}  // namespace matlane::kernels::cpu
#endif
