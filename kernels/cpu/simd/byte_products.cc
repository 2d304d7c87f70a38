// In intrinsics, since Highway 1.0.3 has no such operation.

#include "kernels/cpu/simd/byte_products.h"

#ifdef __x86_64__
// GCC 12 takes the undefined vectors within its own intrinsics for mistakes.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#include <immintrin.h>
#pragma GCC diagnostic pop

#include <algorithm>

#include "kernels/cpu/simd/target.h"
#include "tensor/sizes.h"

#define MATLANE_VNNI __attribute__((target("avx512f,avx512bw,avx512vnni")))

namespace matlane::kernels::cpu {
namespace {

constexpr int64_t kWidth = ByteBlock::kPanelWidth;
constexpr int64_t kLanes = 16;
constexpr int64_t kTerms = 4;
constexpr int kRows = kTileRows;
constexpr int kVectors = kWidth / kLanes;
// Steps between two turns of the lookahead.
constexpr int64_t kRun = 8;

// A bit for each of the first `count` of 64 elements.
uint64_t FirstBits(int64_t count) {
  return count >= 64 ? ~uint64_t{0} : (uint64_t{1} << std::max<int64_t>(count, 0)) - 1;
}

int64_t StepsFor(int64_t depth) { return CeilDiv(depth, kTerms); }

// The bytes in `mask` plus `shift`, and zeros for the rest, which are not read.
MATLANE_VNNI inline __m512i LoadShifted(const void* from, uint64_t mask, int32_t shift) {
  return _mm512_maskz_add_epi8(mask, _mm512_maskz_loadu_epi8(mask, from),
                               _mm512_set1_epi8(static_cast<char>(shift)));
}

// As assembly, which keeps GCC from moving the sums between registers.
MATLANE_VNNI inline void AddProducts(__m512i unsigned_bytes, __m512i signed_bytes, __m512i& sums) {
  asm volatile("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(unsigned_bytes), "v"(signed_bytes));
}

MATLANE_VNNI void Pack(Source b, int32_t offset, int64_t depth, int64_t cols, ByteBlock& to) {
  const int32_t shift = b.dtype == DType::kInt8 ? 128 : 0;
  to.depth = depth;
  to.cols = cols;
  to.offset = offset + shift;
  // Undoes in advance the order that unpacking within 16-byte blocks leaves.
  const __m512i order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
  uint8_t* out = to.panels;
  for (int64_t col = 0; col < cols; col += kWidth) {
    const uint64_t mask = FirstBits(cols - col);
    __m512i sums[kVectors];
    MATLANE_UNROLL for (__m512i& sum : sums) sum = _mm512_set1_epi32(-depth * to.offset);
    for (int64_t l = 0; l < depth; l += kTerms, out += kTerms * kWidth) {
      __m512i rows[kTerms];
      MATLANE_UNROLL for (int64_t i = 0; i < kTerms; ++i) {
        const auto* row = static_cast<const char*>(b.data) + std::min(l + i, depth - 1) * b.stride;
        rows[i] = _mm512_permutexvar_epi32(order,
                                           LoadShifted(row + col, l + i < depth ? mask : 0, shift));
      }
      MATLANE_UNROLL for (int v = 0; v < kVectors; ++v) {
        const __m512i first =
            v < 2 ? _mm512_unpacklo_epi8(rows[0], rows[1]) : _mm512_unpackhi_epi8(rows[0], rows[1]);
        const __m512i second =
            v < 2 ? _mm512_unpacklo_epi8(rows[2], rows[3]) : _mm512_unpackhi_epi8(rows[2], rows[3]);
        const __m512i terms = v % 2 == 0 ? _mm512_unpacklo_epi16(first, second)
                                         : _mm512_unpackhi_epi16(first, second);
        _mm512_store_si512(out + v * sizeof(terms), terms);
        AddProducts(terms, _mm512_set1_epi8(1), sums[v]);
      }
    }
    MATLANE_UNROLL for (int v = 0; v < kVectors; ++v) {
      _mm512_store_si512(to.column_sums + col + v * kLanes, sums[v]);
    }
  }
}

// A few rows of a, shifted to be signed, and zeros in place of missing ones.
struct Strip {
  alignas(64) int32_t terms[kRows][ByteBlock::kMaxDepth / kTerms];
  int32_t row_sums[kRows];
  int32_t offset;
  int64_t rows;
};

MATLANE_VNNI void PackStrip(Source a, int32_t offset, int64_t rows, int64_t depth, Strip& to) {
  const int32_t shift = a.dtype == DType::kUInt8 ? -128 : 0;
  to.offset = offset + shift;
  to.rows = rows;
  for (int64_t i = 0; i < kRows; ++i) {
    const auto* row = static_cast<const char*>(a.data) + std::min(i, rows - 1) * a.stride;
    __m512i sums = _mm512_setzero_si512();
    for (int64_t l = 0; l < depth; l += kTerms * kLanes) {
      const __m512i terms = LoadShifted(row + l, i < rows ? FirstBits(depth - l) : 0, shift);
      _mm512_store_si512(to.terms[i] + l / kTerms, terms);
      AddProducts(_mm512_set1_epi8(1), terms, sums);
    }
    to.row_sums[i] = _mm512_reduce_add_epi32(sums);
  }
}

// Uses sum((a - oa)(b - ob)) = sum(a b) - ob sum(a) - oa sum(b - ob).
MATLANE_VNNI void MultiplyPanel(const Strip& a, const ByteBlock& b, int64_t col, Rows<int32_t> y,
                                bool accumulate, Lookahead& ahead) {
  const uint64_t mask = FirstBits(b.cols - col);
  __m512i sums[kRows][kVectors];
  MATLANE_UNROLL for (int v = 0; v < kVectors; ++v) {
    const __m512i by_column = _mm512_mullo_epi32(
        _mm512_load_si512(b.column_sums + col + v * kLanes), _mm512_set1_epi32(-a.offset));
    MATLANE_UNROLL for (int i = 0; i < kRows; ++i) {
      sums[i][v] = _mm512_add_epi32(by_column, _mm512_set1_epi32(-b.offset * a.row_sums[i]));
    }
  }
  for (int64_t i = 0; i < a.rows; ++i) {
    MATLANE_UNROLL for (int v = 0; v < kVectors; ++v) __builtin_prefetch(y[i] + v * kLanes);
  }

  const int64_t steps = StepsFor(b.depth);
  const uint8_t* panel = b.panels + col * steps * kTerms;
  for (int64_t step = 0; step < steps; ++step, panel += kTerms * kWidth) {
    if (step % kRun == 0) ahead.Step();
    __m512i right[kVectors];
    MATLANE_UNROLL for (int v = 0; v < kVectors; ++v) {
      right[v] = _mm512_load_si512(panel + v * sizeof(__m512i));
    }
    MATLANE_UNROLL for (int i = 0; i < kRows; ++i) {
      const __m512i left = _mm512_set1_epi32(a.terms[i][step]);
      MATLANE_UNROLL for (int v = 0; v < kVectors; ++v) AddProducts(right[v], left, sums[i][v]);
    }
  }

  MATLANE_UNROLL for (int i = 0; i < kRows; ++i) {
    if (i >= a.rows) break;
    MATLANE_UNROLL for (int v = 0; v < kVectors; ++v) {
      const auto lanes = static_cast<__mmask16>(mask >> (v * kLanes));
      int32_t* to = y[i] + v * kLanes;
      __m512i sum = sums[i][v];
      if (accumulate) sum = _mm512_add_epi32(sum, _mm512_maskz_loadu_epi32(lanes, to));
      _mm512_mask_storeu_epi32(to, lanes, sum);
    }
  }
}

void Multiply(Source a, int32_t offset, int64_t rows, const ByteBlock& b, Rows<int32_t> y,
              bool accumulate, Lookahead& ahead) {
  ahead.SpreadOver(CeilDiv(rows, kRows) * CeilDiv(b.cols, kWidth) * (StepsFor(b.depth) / kRun));
  Strip strip;
  for (int64_t row = 0; row < rows; row += kRows) {
    PackStrip(a.From(row), offset, std::min<int64_t>(kRows, rows - row), b.depth, strip);
    for (int64_t col = 0; col < b.cols; col += kWidth) {
      MultiplyPanel(strip, b, col, y.From(row, col), accumulate, ahead);
    }
  }
}

}  // namespace

const ByteKernels* FindByteKernels() {
  static constexpr ByteKernels kKernels = {Pack, Multiply};
  const bool usable =
      ChosenSimdTarget().float_lanes == kLanes && __builtin_cpu_supports("avx512vnni");
  return usable ? &kKernels : nullptr;
}

}  // namespace matlane::kernels::cpu
#else
const matlane::kernels::cpu::ByteKernels* matlane::kernels::cpu::FindByteKernels() {
  return nullptr;
}
#endif
