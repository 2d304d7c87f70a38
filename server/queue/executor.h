#ifndef MATLANE_SERVER_QUEUE_EXECUTOR_H_
#define MATLANE_SERVER_QUEUE_EXECUTOR_H_

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace matlane::server {

// Threads that run tasks in order of arrival, and sleep when there are none. Destruction runs what
// is left.
class Executor {
 public:
  explicit Executor(int threads);

  void Post(std::function<void()> task);

 private:
  void Work(const std::stop_token& stop);

  std::mutex mutex_;
  std::condition_variable_any posted_;
  std::deque<std::function<void()>> tasks_;  // Guarded by mutex_.
  std::vector<std::jthread> threads_;
};

}  // namespace matlane::server

#endif  // MATLANE_SERVER_QUEUE_EXECUTOR_H_
