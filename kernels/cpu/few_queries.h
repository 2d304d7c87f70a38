// DenseAttention for queries that are too few to fill a vector, as when decoding against a cache.

#ifndef MATLANE_KERNELS_CPU_FEW_QUERIES_H_
#define MATLANE_KERNELS_CPU_FEW_QUERIES_H_

#include "kernels/cpu/job.h"

namespace matlane::kernels::cpu {

bool HasFewQueries(const DenseAttention& op);
Job MakeFewQueriesJob(const DenseAttention& op);

}  // namespace matlane::kernels::cpu

#endif  // MATLANE_KERNELS_CPU_FEW_QUERIES_H_
