#include "base/executor.h"

#include <utility>

namespace matlane {

void Executor::Post(std::function<void()> task) {
  const std::lock_guard lock(mutex_);
  tasks_.push_back(std::move(task));
  if (std::ssize(tasks_) > idle_ && std::ssize(threads_) < most_threads_ && !finishing_) {
    threads_.emplace_back([this] { Work(); });
  }
  posted_.notify_one();
}

void Executor::Finish() {
  std::unique_lock lock(mutex_);
  finishing_ = true;
  const std::vector<std::jthread> threads = std::exchange(threads_, {});
  lock.unlock();
  posted_.notify_all();
}

void Executor::Work() {
  std::unique_lock lock(mutex_);
  while (true) {
    ++idle_;
    posted_.wait(lock, [this] { return finishing_ || !tasks_.empty(); });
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
