#ifndef MATLANE_KERNELS_CPU_SPGEMM_SAMPLE_H_
#define MATLANE_KERNELS_CPU_SPGEMM_SAMPLE_H_

#include <cstdint>

#include "kernels/cpu/job.h"

namespace matlane::kernels::cpu {

// Rows [begin, end) of a Spgemm that has a `sampled` pattern.
void SampleRows(const Spgemm& op, int64_t begin, int64_t end, Worker& worker);

}  // namespace matlane::kernels::cpu

#endif  // MATLANE_KERNELS_CPU_SPGEMM_SAMPLE_H_
