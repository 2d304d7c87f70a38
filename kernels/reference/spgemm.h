#ifndef MATLANE_KERNELS_REFERENCE_SPGEMM_H_
#define MATLANE_KERNELS_REFERENCE_SPGEMM_H_

#include "kernels/primitives.h"

namespace matlane::kernels {

void Compute(const Spgemm& op);

}  // namespace matlane::kernels

#endif  // MATLANE_KERNELS_REFERENCE_SPGEMM_H_
