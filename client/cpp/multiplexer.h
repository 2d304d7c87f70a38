#ifndef MATLANE_CLIENT_CPP_MULTIPLEXER_H_
#define MATLANE_CLIENT_CPP_MULTIPLEXER_H_

#include <condition_variable>
#include <map>
#include <memory>
#include <unordered_set>
#include <vector>

#include "base/executor.h"
#include "base/mutex.h"
#include "client/cpp/call_stream.h"

namespace matlane::internal {

class Connection;

// A client's asynchronous calls. They travel on Execute streams. One that needs more than that,
// such as an upload or another attempt, becomes a blocking call on a helper thread. Thread-safe.
//
// Streams are short-lived, so that an idle client holds nothing on the server, and a busy one moves
// over all the replicas.
class Multiplexer final : CallStream::Owner {
 public:
  explicit Multiplexer(Connection& connection);

  PendingReply Start(Request request);

  // Cancels the calls under way and all later ones, and waits for their callbacks.
  void Close();

 private:
  using StreamPointer = std::shared_ptr<CallStream>;

  void OnOutcome(const AsyncCallPointer& call, v1::CallOutcome& outcome,
                 const Replica& from) override;
  void OnEnd(CallStream& stream, const absl::Status& status,
             std::vector<AsyncCallPointer> unanswered) override;

  void Send(const AsyncCallPointer& call);
  // Has a helper make the call, or download the results that `reply` left on the server.
  void HandOver(const AsyncCallPointer& call, std::optional<Reply> reply = {});
  void Help(const AsyncCallPointer& call, std::optional<Reply> reply);
  // After a full server's refusal: has a helper try again, unless the client never waits.
  void AwaitRoom(const AsyncCallPointer& call, absl::Status refusal);
  // When it is cancelled or expires.
  void GiveUp(const AsyncCallPointer& call);
  absl::Status ReasonToStop(const AsyncCall& call) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void RetireOldStreams();

  Connection& connection_;

  std::atomic<uint64_t> calls_started_ = 0;
  Timers timers_;
  Executor helpers_;

  Mutex mutex_;
  std::condition_variable idle_;
  std::vector<StreamPointer> streams_ ABSL_GUARDED_BY(mutex_);
  // Threads that are completing calls which are no longer listed here.
  int busy_ ABSL_GUARDED_BY(mutex_) = 0;
  // The calls that wait for a helper, and those that have one.
  std::unordered_set<AsyncCallPointer> handed_over_ ABSL_GUARDED_BY(mutex_);
  std::unordered_set<AsyncCallPointer> blocking_ ABSL_GUARDED_BY(mutex_);
  // When each was last heard from. Calls that may go to any get a stream for each.
  std::map<Replica, Clock::time_point> replicas_ ABSL_GUARDED_BY(mutex_);
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;

  Timer rotation_;
};

}  // namespace matlane::internal

#endif  // MATLANE_CLIENT_CPP_MULTIPLEXER_H_
