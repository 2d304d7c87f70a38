// std::mutex with the annotations that clang's -Wthread-safety checks. absl::Mutex has them too,
// but ThreadSanitizer cannot see inside a system's build of it.

#ifndef MATLANE_BASE_MUTEX_H_
#define MATLANE_BASE_MUTEX_H_

#include <mutex>

#include "absl/base/thread_annotations.h"

namespace matlane {

class ABSL_LOCKABLE Mutex {
 public:
  // Tells the analysis what it cannot see, as inside a wait's predicate. It checks nothing.
  void AssumeHeld() const ABSL_ASSERT_EXCLUSIVE_LOCK() {}

 private:
  friend class MutexLock;

  std::mutex mutex_;
};

// Holds a Mutex for a scope. std::condition_variable and condition_variable_any wait on it.
class ABSL_SCOPED_LOCKABLE MutexLock : public std::unique_lock<std::mutex> {
 public:
  explicit MutexLock(Mutex& mutex) ABSL_EXCLUSIVE_LOCK_FUNCTION(mutex)
      : unique_lock(mutex.mutex_) {}
  MutexLock(const MutexLock&) = delete;
  MutexLock& operator=(const MutexLock&) = delete;
  // A defaulted destructor would lose its annotation.
  ~MutexLock() ABSL_UNLOCK_FUNCTION() {}

  void lock() ABSL_EXCLUSIVE_LOCK_FUNCTION() { unique_lock::lock(); }
  void unlock() ABSL_UNLOCK_FUNCTION() { unique_lock::unlock(); }
};

// Runs `task` with a caller's lock released, which the analysis cannot follow through a reference.
// It does check that a lambda touches nothing guarded.
template <typename Task>
void WithoutLock(std::unique_lock<std::mutex>& lock, Task task) {
  lock.unlock();
  task();
  lock.lock();
}

}  // namespace matlane

#endif  // MATLANE_BASE_MUTEX_H_
