// What a primitive hands to the threads, and what a thread hands to it.

#ifndef MATLANE_KERNELS_CPU_JOB_H_
#define MATLANE_KERNELS_CPU_JOB_H_

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <new>
#include <type_traits>

#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "kernels/work.h"

namespace matlane::kernels::cpu {

class Worker;

// A line of independent units of about equal cost. Any range of them may run on any thread.
struct Job {
  int64_t units = 0;
  // An estimate for all units on one thread. It only sizes pieces and decides whether to wake one.
  double nanoseconds = 0;
  std::function<void(int64_t begin, int64_t end, Worker&)> run;
  // Those whose outputs it writes: one, unless Gemms were stacked.
  absl::InlinedVector<const Work*, 1> works;
  // Whether long ranges run faster per unit, and units are many. The job is then cut into fewer
  // pieces, which shrink towards its end so that threads still finish together.
  bool tapered = false;

  bool cancelled() const {
    return std::all_of(works.begin(), works.end(), [](const Work* w) { return w->cancelled(); });
  }
};

// Calls a stream's `pause` no more often than once per interval.
class Pacer {
 public:
  Pacer(absl::FunctionRef<void()> pause, std::chrono::nanoseconds interval)
      : pause_(pause), interval_(interval), due_(Clock::now() + interval) {}

  void PauseIfDue() {
    if (Clock::now() < due_) return;
    pause_();
    due_ = Clock::now() + interval_;
  }

 private:
  using Clock = std::chrono::steady_clock;

  absl::FunctionRef<void()> pause_;
  std::chrono::nanoseconds interval_;
  Clock::time_point due_;
};

// All the memory that a kernel may use besides its stack and PartialSums, whatever its input.
struct alignas(64) ScratchMemory {
  std::byte bytes[6 << 20];
};

// One thread, while it runs a range of one job.
class Worker {
 public:
  // `pacer` is null on helper threads.
  Worker(const Job& job, ScratchMemory& scratch, Pacer* pacer)
      : job_(job), scratch_(scratch), pacer_(pacer) {}

  // Uninitialised memory, the same on every call. It survives Continue().
  template <typename Layout>
  Layout& Scratch() {
    static_assert(sizeof(Layout) <= sizeof(ScratchMemory) && std::is_trivial_v<Layout>);
    return *new (&scratch_) Layout;
  }

  // Counts `operations` multiply-adds or elements, and now and then lets the stream pause. A loop
  // within one unit must call it if the input decides its length, and stop once it gives false.
  [[nodiscard]] bool Continue(int64_t operations) {
    until_check_ -= operations;
    if (until_check_ > 0) return true;
    if (pacer_ != nullptr) pacer_->PauseIfDue();
    if (job_.cancelled()) return false;
    until_check_ = kOperationsPerCheck;
    return true;
  }

  bool cancelled() const { return job_.cancelled(); }

 private:
  // Enough to hide the cost of reading the clock.
  static constexpr int64_t kOperationsPerCheck = 1 << 16;

  const Job& job_;
  ScratchMemory& scratch_;
  Pacer* pacer_;
  int64_t until_check_ = kOperationsPerCheck;
};

// Calls visit(start, length) for consecutive slices of [0, total), at most `step` long. Each
// element costs `operations`. False if the job was cancelled on the way.
template <typename Visit>
bool ForEachSlice(int64_t total, int64_t step, int64_t operations, Worker& worker, Visit visit) {
  for (int64_t start = 0; start < total; start += step) {
    const int64_t length = std::min(step, total - start);
    visit(start, length);
    if (!worker.Continue(length * operations)) return false;
  }
  return true;
}

}  // namespace matlane::kernels::cpu

#endif  // MATLANE_KERNELS_CPU_JOB_H_
