#ifndef MATLANE_BASE_EXECUTOR_H_
#define MATLANE_BASE_EXECUTOR_H_

#include <condition_variable>
#include <deque>
#include <functional>
#include <thread>
#include <vector>

#include "base/mutex.h"

namespace matlane {

// Threads that run tasks in order of arrival. They start as they are needed, and sleep when idle.
class Executor {
 public:
  explicit Executor(int most_threads) : most_threads_(most_threads) {}
  ~Executor() { Finish(); }

  void Post(std::function<void()> task);

  // Runs what is left, and ends the threads. Only its own tasks may post from then on.
  void Finish();

 private:
  void Work();

  const int most_threads_;
  Mutex mutex_;
  std::condition_variable posted_;
  std::deque<std::function<void()>> tasks_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::jthread> threads_ ABSL_GUARDED_BY(mutex_);
  int idle_ ABSL_GUARDED_BY(mutex_) = 0;
  bool finishing_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace matlane

#endif  // MATLANE_BASE_EXECUTOR_H_
