#ifndef MATLANE_KERNELS_CPU_LAUNCHER_H_
#define MATLANE_KERNELS_CPU_LAUNCHER_H_

#include <memory>
#include <span>
#include <vector>

#include "kernels/cpu/job.h"
#include "kernels/cpu/thread_pool.h"

namespace matlane::kernels::cpu {

// Cuts jobs into pieces and runs them as one parallel loop. For one thread at a time, not
// counting those that are paused.
class Launcher {
 public:
  explicit Launcher(int threads);

  int threads() const { return pool_.threads(); }

  // Skips what is left of a cancelled job. Where a job is cut does not depend on the other jobs.
  // The pacer's `pause` may let any thread call Run meanwhile, and must then call Resume.
  void Run(std::span<const Job> jobs, Pacer& pacer);
  void Resume() { pool_.Resume(); }
  void Rest() { pool_.Rest(); }

 private:
  // A helper may set a long piece aside for shorter ones, but not one of those in turn.
  struct Helper {
    ScratchMemory scratch[2];
    int pieces_begun = 0;
  };

  // A paused kernel is still using its scratch, so each Run takes one of these, or a new one.
  std::vector<std::unique_ptr<ScratchMemory>> spare_scratch_;
  std::vector<std::unique_ptr<Helper>> helpers_;
  ThreadPool pool_;
};

}  // namespace matlane::kernels::cpu

#endif  // MATLANE_KERNELS_CPU_LAUNCHER_H_
