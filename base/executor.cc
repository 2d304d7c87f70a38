#include "base/executor.h"

#include <utility>

namespace matlane {

void Executor::Post(std::function<void()> task) {
  const MutexLock lock(mutex_);
  tasks_.push_back(std::move(task));
  if (std::ssize(tasks_) > idle_ && std::ssize(threads_) < most_threads_ && !finishing_) {
    threads_.emplace_back([this] { Work(); });
  }
  posted_.notify_one();
}

void Executor::Finish() {
  MutexLock lock(mutex_);
  finishing_ = true;
  const std::vector<std::jthread> threads = std::exchange(threads_, {});
  lock.unlock();
  posted_.notify_all();
}

void Executor::Work() {
  MutexLock lock(mutex_);
  while (true) {
    ++idle_;
    while (!finishing_ && tasks_.empty()) posted_.wait(lock);
    --idle_;
    if (tasks_.empty()) return;
    std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();
    task();
    task = nullptr;
    lock.lock();
  }
}

}  // namespace matlane
