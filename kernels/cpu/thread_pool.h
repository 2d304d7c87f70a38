#ifndef MATLANE_KERNELS_CPU_THREAD_POOL_H_
#define MATLANE_KERNELS_CPU_THREAD_POOL_H_

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"

namespace matlane::kernels::cpu {

// Parallel loops for one owning thread, which takes part in them as thread 0.
class ThreadPool {
 public:
  using Body = absl::FunctionRef<void(int64_t piece, int thread)>;

  // Starts `threads` - 1 helpers.
  explicit ThreadPool(int threads);
  ~ThreadPool();

  int threads() const { return static_cast<int>(helpers_.size()) + 1; }

  // Calls `body` once for each piece, and returns when all calls have. Wakes up to `helpers`
  // helpers, and never waits for one that has taken no piece. Calls `while_waiting` about every
  // millisecond while only helpers have pieces left.
  //
  // On thread 0, `body` and `while_waiting` may call Run again. Helpers turn to the inner loop as
  // soon as they finish a piece.
  void Run(int64_t pieces, int helpers, Body body, absl::FunctionRef<void()> while_waiting);

 private:
  struct Loop;

  void Help(int thread);
  // The innermost loop with a piece left to take, or null. Needs mutex_.
  Loop* OpenLoop() const;
  std::unique_lock<std::mutex> Lock();

  std::mutex mutex_;
  std::condition_variable loop_opened_;
  std::condition_variable helper_left_;
  Loop* innermost_ = nullptr;  // Guarded by mutex_.
  bool stopping_ = false;      // Guarded by mutex_.
  // Lets helpers notice a new loop without the mutex.
  std::atomic<uint64_t> loops_opened_ = 0;
  std::vector<std::thread> helpers_;
};

}  // namespace matlane::kernels::cpu

#endif  // MATLANE_KERNELS_CPU_THREAD_POOL_H_
