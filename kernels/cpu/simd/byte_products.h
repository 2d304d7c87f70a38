// Products of int8 or uint8 blocks by AVX-512's VNNI instructions, which add four terms to each sum
// at once. The sums are exact, and wrap.

#ifndef MATLANE_KERNELS_CPU_SIMD_BYTE_PRODUCTS_H_
#define MATLANE_KERNELS_CPU_SIMD_BYTE_PRODUCTS_H_

#include "kernels/cpu/simd/lookahead.h"
#include "kernels/cpu/simd/types.h"

namespace matlane::kernels::cpu {

// A block of b, less its offset. The instruction takes one unsigned and one signed factor, so b's
// elements and offset are both shifted to be unsigned, and a's to be signed.
struct ByteBlock {
  static constexpr int64_t kMaxDepth = 512;
  static constexpr int64_t kMaxCols = 512;
  static constexpr int64_t kPanelWidth = 64;

  int64_t depth;
  int64_t cols;
  int32_t offset;
  alignas(64) int32_t column_sums[kMaxCols];
  // Panel by panel, four rows at a time, with a column's four terms side by side. Padded with
  // zeros.
  uint8_t panels[kMaxDepth * kMaxCols];
};

struct ByteKernels {
  void (*pack)(Source b, int32_t offset, int64_t depth, int64_t cols, ByteBlock& to);
  // y = (a - offset) b, or y += that. Works through `ahead` meanwhile.
  void (*multiply)(Source a, int32_t offset, int64_t rows, const ByteBlock& b, Rows<int32_t> y,
                   bool accumulate, Lookahead& ahead);
};

// Null if the processor, or the chosen target, lacks the instructions.
const ByteKernels* FindByteKernels();

}  // namespace matlane::kernels::cpu

#endif  // MATLANE_KERNELS_CPU_SIMD_BYTE_PRODUCTS_H_
