// What follows a product's sums: scale, c, bias, activation, chain and the rounding to y's dtype.

#ifndef MATLANE_KERNELS_CPU_GEMM_EPILOGUE_H_
#define MATLANE_KERNELS_CPU_GEMM_EPILOGUE_H_

#include <cstdint>

#include "kernels/cpu/product_chain.h"

namespace matlane::kernels::cpu {

inline Sink ResultAt(const GemmGroup& group, const Region& region) {
  return Sink{group.y.data, group.y.dtype, group.y.row_stride}.From(
      0, group.y.Index(region.member, region.row, region.col));
}

inline bool ChangesSums(const GemmGroup& g) {
  return g.alpha != 1 || g.beta != 0 || g.scale.data != nullptr || g.bias.data != nullptr ||
         g.activation != Activation::kNone || !g.chain.empty();
}

// Writes the region from its sums, which may be the region itself. Overwrites the sums.
void Finish(const GemmGroup& group, const Region& region, Rows<double> sums);
void Finish(const GemmGroup& group, const Region& region, Rows<float> sums);
void Finish(const GemmGroup& group, const Region& region, Rows<int32_t> sums);

}  // namespace matlane::kernels::cpu

#endif  // MATLANE_KERNELS_CPU_GEMM_EPILOGUE_H_
