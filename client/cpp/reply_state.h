#ifndef MATLANE_CLIENT_CPP_REPLY_STATE_H_
#define MATLANE_CLIENT_CPP_REPLY_STATE_H_

#include <condition_variable>
#include <functional>
#include <mutex>
#include <optional>
#include <vector>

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

  std::mutex mutex_;
  std::condition_variable completed_;
  // Both are guarded by mutex_, and the outcome never changes once it is set.
  std::optional<absl::StatusOr<Reply>> outcome_;
  std::vector<std::function<void(const absl::StatusOr<Reply>&)>> callbacks_;
};

}  // namespace matlane

#endif  // MATLANE_CLIENT_CPP_REPLY_STATE_H_
