#ifndef MATLANE_SERVER_CALL_EXECUTE_SESSION_H_
#define MATLANE_SERVER_CALL_EXECUTE_SESSION_H_

#include <array>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <unordered_map>
#include <vector>

#include "base/mutex.h"
#include "base/timers.h"
#include "matlane/v1/service.pb.h"
#include "proto/wire_writer.h"
#include "server/call/pipeline.h"

namespace matlane::server {

// One Execute stream, apart from its transport, which derives from it: which calls start, when more
// is read, and how outcomes are packed. It must be owned by a shared_ptr until OnEnded.
// Thread-safe.
//
// Whatever happens to it changes its state under the lock, and then calls Advance, in which one
// thread at a time does all that has become possible. So outcomes that arrive meanwhile are packed
// together, and no lock is held around the transport or the pipeline.
class ExecuteSession : public std::enable_shared_from_this<ExecuteSession> {
 public:
  virtual ~ExecuteSession() = default;

  void Begin() ABSL_LOCKS_EXCLUDED(mutex_);
  // Reads no more, and ends with `status` once what was read is answered.
  void Close(const absl::Status& status) ABSL_LOCKS_EXCLUDED(mutex_);

 protected:
  // `declared_bytes` is the size of the largest message, if the client says. A lane gives its
  // `lane_memory` instead, and calls ExpectMessage, so that it holds nothing while it is idle.
  ExecuteSession(Resources& resources, Pipeline& pipeline, const Caller& caller,
                 std::optional<int64_t> declared_bytes,
                 std::shared_ptr<LaneMemory> lane_memory = nullptr);

  // During a lane's read: reserves room for a message that has announced its size.
  absl::Status ExpectMessage(int64_t bytes);
  bool HasUnanswered() ABSL_LOCKS_EXCLUDED(mutex_);
  LaneMemory& lane_memory() const { return *lane_memory_; }

  // What the transport reports. A read that finds no message is answered by Close.
  void OnMessage(int64_t bytes) ABSL_LOCKS_EXCLUDED(mutex_);
  void OnWritten(bool ok) ABSL_LOCKS_EXCLUDED(mutex_);
  void OnAbandoned() ABSL_LOCKS_EXCLUDED(mutex_);
  // After End, and after any read or write has been reported.
  void OnEnded() { idle_.Stop(); }

 private:
  class StreamCall;
  using CallPointer = std::shared_ptr<StreamCall>;

  // What the transport does, without blocking. One read and one write may be under way at a time.
  virtual void StartRead() = 0;
  virtual void StartWrite(const WireWriter& reply) = 0;
  // The last of the three, with no write under way.
  virtual void End(const absl::Status& status) = 0;
  // Parses the message that was read, and grows `memory` by what that takes, to at least
  // `least_bytes`. It may come after OnEnded.
  virtual absl::Status ParseMessage(MemoryBudget::Reservation& memory, int64_t least_bytes,
                                    v1::ExecuteRequest& request) = 0;

  // Calls have been submitted. A transport may leave this until it has read other streams too.
  virtual void StartPipeline() { pipeline_.Start(); }

  void Accept(int64_t message_bytes) ABSL_LOCKS_EXCLUDED(mutex_);
  void OnAnswered(uint64_t id) ABSL_LOCKS_EXCLUDED(mutex_);
  void OnExpired(uint64_t id) ABSL_LOCKS_EXCLUDED(mutex_);

  void MarkUnwanted(uint64_t id) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Abandon() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool MayStartNext() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Advance(MutexLock& lock) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // Each of these four gives up the lock for a while and returns true, or does nothing.
  bool CancelUnwanted(MutexLock& lock) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool SubmitWaiting(MutexLock& lock) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool WriteAnswered(MutexLock& lock) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool ReadMore(MutexLock& lock) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Resources& resources_;
  Pipeline& pipeline_;
  const Caller caller_;
  const std::shared_ptr<LaneMemory> lane_memory_;
  const int64_t window_;
  const int64_t width_;
  const int64_t standing_bytes_;
  MemoryBudget calls_memory_;

  // For the last message and its calls. It belongs to the read while reading_, and otherwise to the
  // thread that advances.
  MemoryBudget::Reservation message_memory_;
  // These likewise to the write.
  std::vector<CallPointer> being_written_;

  // No call may be destroyed under it, as that waits for the call's timer.
  Mutex mutex_;
  std::unordered_map<uint64_t, CallPointer> unanswered_ ABSL_GUARDED_BY(mutex_);
  // Those that the window has not let start, and any that were cancelled meanwhile, by priority.
  std::deque<CallPointer> waiting_ ABSL_GUARDED_BY(mutex_);
  int64_t waiting_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  // For those of them that came in earlier messages.
  MemoryBudget::Reservation waiting_memory_ ABSL_GUARDED_BY(mutex_);
  // How many have left waiting_ and have no answer, from the highest priority down.
  std::array<int, 2 * kMaxPriority + 1> running_ ABSL_GUARDED_BY(mutex_) = {};
  std::vector<CallPointer> unwanted_ ABSL_GUARDED_BY(mutex_);
  std::deque<CallPointer> answered_ ABSL_GUARDED_BY(mutex_);
  std::optional<absl::Status> end_ ABSL_GUARDED_BY(mutex_);
  bool reading_ ABSL_GUARDED_BY(mutex_) = false;
  bool writing_ ABSL_GUARDED_BY(mutex_) = false;
  bool advancing_ ABSL_GUARDED_BY(mutex_) = false;
  bool abandoned_ ABSL_GUARDED_BY(mutex_) = false;
  bool was_idle_ ABSL_GUARDED_BY(mutex_) = false;

  Timer idle_;
};

}  // namespace matlane::server

#endif  // MATLANE_SERVER_CALL_EXECUTE_SESSION_H_
