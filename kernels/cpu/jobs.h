// Each primitive as a job, defined in the file named after it. A job refers to its primitive, which
// must outlive it.

#ifndef MATLANE_KERNELS_CPU_JOBS_H_
#define MATLANE_KERNELS_CPU_JOBS_H_

#include <span>
#include <vector>

#include "kernels/cpu/job.h"
#include "kernels/primitives.h"
#include "kernels/stages.h"

namespace matlane::kernels::cpu {

// These leave Job::works to the caller. Unless they are `reproducible`, the first three take a
// pattern's schedule where that is faster.
Job MakeJob(const Sddmm& op, bool reproducible);
Job MakeJob(const Spmm& op, bool reproducible);
Job MakeJob(const Attention& op, bool reproducible);
Job MakeJob(const Spgemm& op);
Job MakeJob(const Softmax& op);
Job MakeJob(const SoftmaxGrad& op);
Job MakeJob(const AttentionGrad& op);
Job MakeJob(const Gather& op);
Job MakeJob(const DenseAttention& op);
Job MakeJob(const DenseAttentionGrad& op);
Job MakeJob(const Map& op);
Job MakeJob(const Dropout& op);
Job MakeJob(const Reduce& op);
Job MakeJob(const LayerNorm& op);

// Takes a whole stage, since products from different calls may share a job.
std::vector<Job> MakeGemmJobs(std::span<const Task<Gemm>> tasks, int threads);

// For a job that streams through memory, which goes faster in long ranges.
inline Job Streaming(Job job) {
  constexpr int64_t kFewestTaperedUnits = 32;
  job.tapered = job.units >= kFewestTaperedUnits;
  return job;
}

}  // namespace matlane::kernels::cpu

#endif  // MATLANE_KERNELS_CPU_JOBS_H_
