#ifndef MATLANE_KERNELS_CPU_THREAD_POOL_H_
#define MATLANE_KERNELS_CPU_THREAD_POOL_H_

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <thread>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/functional/function_ref.h"

namespace matlane::kernels::cpu {

// Parallel loops. The thread that runs one, its owner, takes part in it as thread 0.
//
// An owner may pause within `body` or `while_waiting`, and meanwhile it or another thread may run
// another loop. Only one owner is ever not paused.
class ThreadPool {
 public:
  using Body = absl::FunctionRef<void(int64_t piece, int thread)>;

  // Starts `threads` - 1 helpers.
  explicit ThreadPool(int threads);
  ~ThreadPool();

  int threads() const { return static_cast<int>(helpers_.size()) + 1; }

  // Calls `body` once for each piece, and returns when all calls have. Wakes up to `helpers`
  // helpers, and never waits for one that has taken no piece. Calls `while_waiting` about every
  // millisecond while only helpers have pieces left. Helpers leave any other loop for this one as
  // they finish their pieces. `piece_length` is an estimate, in any one unit.
  void Run(int64_t pieces, int helpers, Body body, absl::FunctionRef<void()> while_waiting,
           double piece_length = 0);

  // Says that no loop may follow for a while, so that helpers soon leave their cores.
  void Rest() { expects_loop_ = false; }

  // Brings the helpers back to the calling thread's loop, if it has one, after a pause.
  void Resume();

  // The length of the pieces that wait for a helper, or infinity if none does.
  double WaitingPieceLength();

  // For a helper in the middle of a piece: joins the loop that has taken over from its own, if that
  // one's pieces are no longer than `longest`. `body` is then called within `body`.
  void HelpMeanwhile(int thread, double longest);

 private:
  struct Loop;
  class Lock;
  struct ABSL_LOCKABLE LoopMutex : std::mutex {};

  void Help(int thread);
  // Runs pieces of the current loop for as long as it is that.
  void Join(int thread, Lock& lock) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool HasPiecesLeft() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  LoopMutex mutex_;
  std::condition_variable loop_opened_;
  std::condition_variable helper_left_;
  // Those that helpers may yet join, oldest first.
  std::vector<Loop*> loops_ ABSL_GUARDED_BY(mutex_);
  // The one that they should, or null.
  Loop* current_ ABSL_GUARDED_BY(mutex_) = nullptr;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  // Lets helpers notice a new current loop without the mutex.
  std::atomic<uint64_t> loops_opened_ = 0;
  std::atomic<bool> expects_loop_ = false;
  std::vector<std::thread> helpers_;
};

}  // namespace matlane::kernels::cpu

#endif  // MATLANE_KERNELS_CPU_THREAD_POOL_H_
