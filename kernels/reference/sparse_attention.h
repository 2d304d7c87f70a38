#ifndef MATLANE_KERNELS_REFERENCE_SPARSE_ATTENTION_H_
#define MATLANE_KERNELS_REFERENCE_SPARSE_ATTENTION_H_

#include "kernels/attention.h"

namespace matlane::kernels {

void Compute(const Attention& op);
void Compute(const AttentionGrad& op);

}  // namespace matlane::kernels

#endif  // MATLANE_KERNELS_REFERENCE_SPARSE_ATTENTION_H_
