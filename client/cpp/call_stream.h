#ifndef MATLANE_CLIENT_CPP_CALL_STREAM_H_
#define MATLANE_CLIENT_CPP_CALL_STREAM_H_

#include <map>
#include <memory>
#include <unordered_map>
#include <vector>

#include "base/mutex.h"
#include "client/cpp/async_call.h"
#include "client/cpp/transport/transport.h"

namespace matlane::internal {

class Connection;

// The calls on one Execute stream. A call is written at once if the stream is free, and otherwise
// with all that have gathered when it is. Thread-safe.
class CallStream final : ExecuteStream::Listener {
 public:
  // What a call's id, timeout and framing may add to its request.
  static constexpr int64_t kCallFramingBytes = 64;

  // Called on the transport's threads, with no lock held.
  class Owner {
   public:
    virtual ~Owner() = default;
    // `call` is null if it was withdrawn.
    virtual void OnOutcome(const AsyncCallPointer& call, v1::CallOutcome& outcome,
                           const Replica& from) = 0;
    // The last. The stream may be destroyed from here on.
    virtual void OnEnd(CallStream& stream, const absl::Status& status,
                       std::vector<AsyncCallPointer> unanswered) = 0;
  };

  CallStream(Connection& connection, Replica target, int64_t most_message_bytes, Owner& owner);
  // Once, after the stream has been stored.
  void Start();

  // False if the stream is retired or broken, or the call too large for it. Flush must follow.
  bool Add(const AsyncCallPointer& call);
  // False if the call is not here, or the transport may still read memory that its caller lent, in
  // which case it is interrupted again later. Flush must follow.
  bool Withdraw(uint64_t id);
  void Flush();

  // It takes no more calls, and closes when those it has are answered. Flush must follow.
  void Retire();
  void Cancel() { stream_->Cancel(); }

  struct State {
    bool open;
    size_t unanswered;
  };
  State state() const;
  // Empty until it has had an answer.
  Replica replica() const;

  // The replica that it was opened to, or empty for any.
  const Replica target;
  const int64_t most_message_bytes;
  const Clock::time_point opened_at = Clock::now();

 private:
  void OnWritten(bool ok) override;
  void OnReply(v1::ExecuteReply& reply, const Replica& from) override;
  void OnRepliesDone() override;
  void OnEnd(const absl::Status& status) override;
  void Break();

  Owner& owner_;
  const std::unique_ptr<ExecuteStream> stream_;

  mutable Mutex mutex_;
  // Ids rise, so calls are sent in order.
  std::map<uint64_t, AsyncCallPointer> unsent_ ABSL_GUARDED_BY(mutex_);
  // A withdrawn call stays, as null, until its answer comes.
  std::unordered_map<uint64_t, AsyncCallPointer> sent_ ABSL_GUARDED_BY(mutex_);
  std::vector<int64_t> cancels_ ABSL_GUARDED_BY(mutex_);
  // The calls that lend their operands to the write under way, and those of them to be withdrawn.
  std::vector<uint64_t> lending_ ABSL_GUARDED_BY(mutex_);
  std::vector<AsyncCallPointer> withdrawing_ ABSL_GUARDED_BY(mutex_);
  Replica replica_ ABSL_GUARDED_BY(mutex_);
  // Set until Start, so that nothing is written before.
  bool writing_ ABSL_GUARDED_BY(mutex_) = true;
  bool retired_ ABSL_GUARDED_BY(mutex_) = false;
  bool broken_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace matlane::internal

#endif  // MATLANE_CLIENT_CPP_CALL_STREAM_H_
