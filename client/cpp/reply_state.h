#ifndef MATLANE_CLIENT_CPP_REPLY_STATE_H_
#define MATLANE_CLIENT_CPP_REPLY_STATE_H_

#include <condition_variable>
#include <functional>
#include <optional>
#include <vector>

#include "base/mutex.h"
#include "matlane/reply.h"

namespace matlane {

class PendingReply::State {
 public:
  // Once only.
  void Complete(absl::StatusOr<Reply> outcome);

  // Set before the state is shared. Must be harmless after completion.
  std::function<void()> cancel = [] {};

 private:
  friend class PendingReply;

  Mutex mutex_;
  std::condition_variable completed_;
  // It never changes once it is set, so a reference to it may outlast the lock.
  std::optional<absl::StatusOr<Reply>> outcome_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::function<void(const absl::StatusOr<Reply>&)>> callbacks_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace matlane

#endif  // MATLANE_CLIENT_CPP_REPLY_STATE_H_
