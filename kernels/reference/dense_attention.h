#ifndef MATLANE_KERNELS_REFERENCE_DENSE_ATTENTION_H_
#define MATLANE_KERNELS_REFERENCE_DENSE_ATTENTION_H_

#include "kernels/attention.h"

namespace matlane::kernels {

void Compute(const DenseAttention& op);
void Compute(const DenseAttentionGrad& op);

}  // namespace matlane::kernels

#endif  // MATLANE_KERNELS_REFERENCE_DENSE_ATTENTION_H_
