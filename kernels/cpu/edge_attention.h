#ifndef MATLANE_KERNELS_CPU_EDGE_ATTENTION_H_
#define MATLANE_KERNELS_CPU_EDGE_ATTENTION_H_

#include "kernels/cpu/job.h"

namespace matlane::kernels::cpu {

// MakeJob for attention along a graph.
Job MakeGraphJob(const Attention& op);

}  // namespace matlane::kernels::cpu

#endif  // MATLANE_KERNELS_CPU_EDGE_ATTENTION_H_
