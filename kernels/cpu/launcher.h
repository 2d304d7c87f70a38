#ifndef MATLANE_KERNELS_CPU_LAUNCHER_H_
#define MATLANE_KERNELS_CPU_LAUNCHER_H_

#include <memory>
#include <span>
#include <vector>

#include "kernels/cpu/job.h"
#include "kernels/cpu/thread_pool.h"

namespace matlane::kernels::cpu {

// Cuts jobs into pieces and runs them as one parallel loop. For use by one thread.
class Launcher {
 public:
  explicit Launcher(int threads);

  int threads() const { return pool_.threads(); }

  // Skips what is left of a cancelled job. Where a job is cut does not depend on the other jobs.
  // The pacer's `pause` may call Run again.
  void Run(std::span<const Job> jobs, Pacer& pacer);

 private:
  // A paused kernel is still using its scratch, so the calling thread has one per nested Run.
  std::vector<std::unique_ptr<ScratchMemory>> caller_scratch_;
  size_t depth_ = 0;
  std::vector<std::unique_ptr<ScratchMemory>> helper_scratch_;
  ThreadPool pool_;
};

}  // namespace matlane::kernels::cpu

#endif  // MATLANE_KERNELS_CPU_LAUNCHER_H_
