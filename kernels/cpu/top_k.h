#ifndef MATLANE_KERNELS_CPU_TOP_K_H_
#define MATLANE_KERNELS_CPU_TOP_K_H_

#include "kernels/cpu/job.h"

namespace matlane::kernels::cpu {

// For a Reduce whose k is above 1.
Job MakeTopKJob(const Reduce& op);

}  // namespace matlane::kernels::cpu

#endif  // MATLANE_KERNELS_CPU_TOP_K_H_
