// Products of bfloat16 blocks by AVX-512's instruction for them, which adds two terms to each sum
// at once.
//
// It takes subnormal factors for zeros, and flushes subnormal sums. So a block is declined if any
// element but 0 is below 2^-56. Every other product is a multiple of 2^-126, and so is their sum.

#ifndef MATLANE_KERNELS_CPU_SIMD_BFLOAT16_PRODUCTS_H_
#define MATLANE_KERNELS_CPU_SIMD_BFLOAT16_PRODUCTS_H_

#include "kernels/cpu/simd/lookahead.h"
#include "kernels/cpu/simd/types.h"

namespace matlane::kernels::cpu {

// A block of b.
struct PairBlock {
  static constexpr int64_t kMaxDepth = 256;
  static constexpr int64_t kMaxCols = 512;
  static constexpr int64_t kPanelWidth = 64;
  // Of a, at once.
  static constexpr int64_t kMaxRows = 48;

  int64_t depth;
  int64_t cols;
  // Panel by panel, two rows at a time, with a column's two terms side by side. Padded with zeros.
  alignas(64) uint32_t panels[kMaxDepth / 2 * kMaxCols];
};

// Both are false if they decline, and then leave y as it was.
struct BFloat16Kernels {
  bool (*pack)(Source b, int64_t depth, int64_t cols, PairBlock& to);
  // y = a b, or y += a b. Works through `ahead` meanwhile.
  bool (*multiply)(Source a, int64_t rows, const PairBlock& b, Rows<float> y, bool accumulate,
                   Lookahead& ahead);
};

// Null if the processor, or the chosen target, lacks the instruction.
const BFloat16Kernels* FindBFloat16Kernels();

// Makes the whole process use these, or its own again if they are null. No kernel may be running.
void UseBFloat16KernelsForTest(const BFloat16Kernels* kernels);

// The instruction's registers.
using PairVector = uint32_t __attribute__((vector_size(64)));
using FloatVector = float __attribute__((vector_size(64)));

}  // namespace matlane::kernels::cpu

#endif  // MATLANE_KERNELS_CPU_SIMD_BFLOAT16_PRODUCTS_H_
