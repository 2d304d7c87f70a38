#include "server/call/execute_session.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/status.h"
#include "server/call/decode_call.h"
#include "server/call/decode_operand.h"
#include "server/call/encode_reply.h"

namespace matlane::server {
namespace {

// A stream starts no more calls while its own hold this much, or this part of its team's memory.
constexpr int64_t kWindowBytes = 64 << 20;
constexpr int64_t kWindowShare = 4;
// But it may always have so many, not counting those of lower priorities, so that large calls hold
// up neither a small one nor an urgent one.
constexpr int kLeastWindowCalls = 4;
// It reads on, to find urgent calls and cancels, until those that wait hold this part of a window.
constexpr int64_t kReadAheadShare = 8;

// A stream of messages up to this size keeps the room to read and parse them for as long as it is
// open. So a full server still reads its calls, and refuses each at once.
constexpr int64_t kNarrowStreamBytes = 512 << 10;

// A message of many small calls may be this many times larger than one call that is parsed where it
// arrives.
constexpr int64_t kInlineParsing = 8;

// A reply message takes no more outcomes once it is this large.
constexpr int64_t kFullReplyBytes = 256 << 10;
// An outcome's size apart from its tensors, roughly.
constexpr int64_t kOutcomeBytes = 128;

Caller WithTrace(Caller caller, const std::string& traceparent) {
  if (!traceparent.empty()) caller.trace_id = TraceIdOf(traceparent);
  return caller;
}

}  // namespace

class ExecuteSession::StreamCall final : public Call {
 public:
  StreamCall(ExecuteSession& session, const v1::ExecuteCall& wrapper, int64_t bytes,
             CallRequest request)
      : Call(request.method, WithTrace(session.caller_, wrapper.traceparent()),
             session.resources_.NewRequestId(), session.calls_memory_),
        id(wrapper.id()),
        request_bytes(bytes),
        rank(kMaxPriority - PriorityOf(request)),
        session_(session),
        request_(std::move(request)) {
    memory.AlsoHolds(session.standing_bytes_);
    if (!wrapper.has_timeout_seconds()) return;
    deadline = After(std::chrono::duration<double>(wrapper.timeout_seconds()));
    expiry_.emplace(session.resources_.timers,
                    [this] { session_.shared_from_this()->OnExpired(id); });
  }

  // Lets it use its lane's memories. False if that of its operands has been taken back.
  bool Share(int64_t operand_bytes) {
    lane_memory = session_.lane_memory_.get();
    if (operand_bytes <= 0) return true;
    const Buffer all = lane_memory->Operands();
    shared_operands = Buffer(all.owner(), all.data(), std::min(operand_bytes, all.size()));
    copies_shared_operands = request_.message != nullptr && CopiesSharedOperands(*request_.message);
    memory.AlsoHolds(all.size());
    return all.size() > 0;
  }

  int64_t bytes_while_waiting() const { return request_bytes + int64_t{sizeof(StreamCall)}; }

  void WatchDeadline() {
    if (expiry_) expiry_->Set(deadline);
  }

  void WriteOutcome(WireWriter& out) const {
    using Outcome = v1::CallOutcome;
    out.Varint(Outcome::kIdFieldNumber, static_cast<int64_t>(id));
    if (results_.ok()) {
      return out.Message(Outcome::kReplyFieldNumber, [&] {
        shared_results ? out.Append(shared_reply_)
                       : EncodeReply(*this, *results_, session_.resources_.store, out);
      });
    }
    const absl::Status& status = results_.status();
    out.Varint(Outcome::kCodeFieldNumber, static_cast<int>(status.code()));
    out.String(Outcome::kMessageFieldNumber, std::string(status.message()));
    out.Varint(Outcome::kRequestIdFieldNumber, static_cast<int64_t>(request_id));
    if (const std::optional<Clock::duration> wait = session_.pipeline_.RetryAfter(status)) {
      out.Double(Outcome::kRetryAfterSecondsFieldNumber, Seconds(*wait));
    }
  }

  void ReleaseKept() const {
    if (!results_.ok()) return;
    for (const Result& result : *results_) session_.resources_.store.Release(result.handle);
  }

  const uint64_t id;
  const int64_t request_bytes;
  // 0 for the highest priority.
  const int rank;
  // Whether the pipeline has had it. For the thread that advances.
  bool started = false;
  // Whether it counts in running_, under the session's lock.
  bool running = false;

 private:
  absl::StatusOr<PlannedCall> Decode() override {
    return DecodeCall(std::move(request_), session_.resources_.store, *this);
  }

  void Respond(absl::StatusOr<std::vector<Result>> results) override {
    request_.message.reset();
    results_ = std::move(results);
    if (results_.ok() && shared_results) EncodeSharedReply();
    session_.shared_from_this()->OnAnswered(id);
  }

  // It may copy much, so it is not left to whichever thread writes.
  void EncodeSharedReply() {
    EncodeReply(*this, *results_, session_.resources_.store, shared_reply_, &*shared_results);
    lane_memory->ClaimResults();
    for (Result& result : *results_) result.tensor = {};
    memory.ShrinkTo(kCallOverheadBytes + shared_reply_.size());
  }

  ExecuteSession& session_;
  CallRequest request_;
  absl::StatusOr<std::vector<Result>> results_;
  WireWriter shared_reply_;
  std::optional<Timer> expiry_;
};

ExecuteSession::ExecuteSession(Resources& resources, Pipeline& pipeline, const Caller& caller,
                               std::optional<int64_t> declared_bytes,
                               std::shared_ptr<LaneMemory> lane_memory)
    : resources_(resources),
      pipeline_(pipeline),
      caller_(caller),
      lane_memory_(std::move(lane_memory)),
      window_(std::min(kWindowBytes, resources.MemoryOf(*caller.team) / kWindowShare)),
      width_(declared_bytes.value_or(resources.UnsizedBytes(*caller.team))),
      standing_bytes_(lane_memory_ == nullptr && width_ <= kNarrowStreamBytes
                          ? kCallOverheadBytes + 3 * width_
                          : 0),
      calls_memory_(kTooLarge, &caller.team->memory),
      message_memory_(caller.team->memory),
      waiting_memory_(caller.team->memory),
      idle_(resources.timers,
            [this] { Close(absl::UnavailableError("the stream was idle for too long")); }) {}

void ExecuteSession::Begin() {
  MutexLock lock(mutex_);
  Advance(lock);
}

void ExecuteSession::Close(const absl::Status& status) {
  MutexLock lock(mutex_);
  if (!end_) end_ = status;
  Advance(lock);
}

absl::Status ExecuteSession::ExpectMessage(int64_t bytes) {
  RETURN_IF_ERROR(resources_.CheckMessageSize("the request is ", bytes));
  return message_memory_.Resize(kCallOverheadBytes + bytes, (kParsingCopies - 1) * bytes);
}

bool ExecuteSession::HasUnanswered() {
  const MutexLock lock(mutex_);
  return !unanswered_.empty();
}

void ExecuteSession::OnMessage(int64_t bytes) {
  if (bytes <= kInlineParsing * kInlineBytes) return Accept(bytes);
  resources_.PostToHost(*caller_.team, CopyTime(bytes),
                        [self = shared_from_this(), bytes](Pause) { self->Accept(bytes); });
}

void ExecuteSession::Accept(int64_t message_bytes) {
  v1::ExecuteRequest request;
  absl::Status status = ParseMessage(message_memory_, standing_bytes_, request);
  const int64_t with_calls = message_bytes + request.calls_size() * int64_t{sizeof(StreamCall)};
  if (status.ok()) status = message_memory_.Resize(std::max(message_memory_.bytes(), with_calls));
  if (!status.ok()) {
    request.Clear();
    message_memory_.ShrinkTo(0);
    return Close(status);
  }
  std::vector<CallPointer> calls;
  calls.reserve(request.calls_size());
  for (v1::ExecuteCall& call : *request.mutable_calls()) {
    const auto bytes = static_cast<int64_t>(call.ByteSizeLong());
    calls.push_back(std::make_shared<StreamCall>(*this, call, bytes, TakeRequest(call)));
    if (lane_memory_ == nullptr || !call.has_shared_bytes()) continue;
    if (!calls.back()->Share(call.shared_bytes())) {
      return Close(absl::UnavailableError("the lane's operand memory was taken back"));
    }
  }

  MutexLock lock(mutex_);
  for (CallPointer& call : calls) {
    if (end_) break;
    if (unanswered_.emplace(call->id, call).second) {
      call->WatchDeadline();
      waiting_bytes_ += call->bytes_while_waiting();
      waiting_.push_back(std::move(call));
    } else {
      end_ = Invalid("call id ", call->id, " is already in use on this stream");
    }
  }
  const auto by_rank = [](const CallPointer& a, const CallPointer& b) { return a->rank < b->rank; };
  if (!std::is_sorted(waiting_.begin(), waiting_.end(), by_rank)) {
    std::stable_sort(waiting_.begin(), waiting_.end(), by_rank);
  }
  for (const uint64_t id : request.cancel()) MarkUnwanted(id);
  reading_ = false;
  Advance(lock);
}

void ExecuteSession::OnWritten(bool ok) {
  for (const CallPointer& call : being_written_) {
    if (!ok) call->ReleaseKept();
  }
  being_written_.clear();
  MutexLock lock(mutex_);
  writing_ = false;
  if (!ok) Abandon();
  Advance(lock);
}

void ExecuteSession::OnAbandoned() {
  MutexLock lock(mutex_);
  Abandon();
  Advance(lock);
}

void ExecuteSession::OnAnswered(uint64_t id) {
  MutexLock lock(mutex_);
  const StreamCall& call = *answered_.emplace_back(std::move(unanswered_.extract(id).mapped()));
  if (call.running) --running_[call.rank];
  Advance(lock);
}

void ExecuteSession::OnExpired(uint64_t id) {
  MutexLock lock(mutex_);
  MarkUnwanted(id);
  Advance(lock);
}

void ExecuteSession::MarkUnwanted(uint64_t id) {
  const auto found = unanswered_.find(id);
  if (found != unanswered_.end()) unwanted_.push_back(found->second);
}

void ExecuteSession::Abandon() {
  if (std::exchange(abandoned_, true)) return;
  end_ = CancelledError();
  for (const auto& call : unanswered_) unwanted_.push_back(call.second);
}

void ExecuteSession::Advance(MutexLock& lock) {
  if (std::exchange(advancing_, true)) return;
  while (CancelUnwanted(lock) || SubmitWaiting(lock) || WriteAnswered(lock) || ReadMore(lock))
    continue;
  // An open stream holds room for its next message, which an idle client must not keep for ever.
  if (const bool idle = unanswered_.empty() && !writing_ && !end_;
      idle != std::exchange(was_idle_, idle)) {
    idle_.Set(idle ? After(resources_.config.stall_timeout) : kNever);
  }
  // Once it has ended, no thread may advance it again.
  advancing_ = end_ && unanswered_.empty() && answered_.empty() && !writing_;
  if (!advancing_) return;
  const absl::Status status = *end_;
  // From here on the session may be destroyed, so the lock is not taken again.
  static_cast<std::unique_lock<std::mutex>&>(lock).unlock();
  End(status);
}

bool ExecuteSession::CancelUnwanted(MutexLock& lock) {
  if (unwanted_.empty()) return false;
  std::vector<CallPointer> calls = std::exchange(unwanted_, {});
  WithoutLock(lock, [&] {
    for (const CallPointer& call : calls) {
      std::exchange(call->started, true) ? pipeline_.Cancel(*call)
                                         : pipeline_.Refuse(*call, CancelledError());
    }
    calls.clear();
  });
  return true;
}

bool ExecuteSession::MayStartNext() const {
  if (waiting_.empty()) return false;
  const StreamCall& next = *waiting_.front();
  if (next.started || calls_memory_.in_use() < window_) return true;
  return answered_.empty() && !writing_ &&
         std::reduce(running_.begin(), running_.begin() + next.rank + 1) < kLeastWindowCalls;
}

bool ExecuteSession::SubmitWaiting(MutexLock& lock) {
  if (!MayStartNext()) return false;
  do {
    CallPointer call = std::move(waiting_.front());
    waiting_.pop_front();
    // Its own reservation takes over.
    waiting_bytes_ -= call->bytes_while_waiting();
    waiting_memory_.ShrinkTo(waiting_bytes_);
    if (!reading_) {
      const int64_t unpaid = waiting_bytes_ - waiting_memory_.bytes();
      message_memory_.ShrinkTo(
          std::max({message_memory_.bytes() - call->request_bytes, unpaid, standing_bytes_}));
    }
    call->running = !std::exchange(call->started, true);
    if (call->running) ++running_[call->rank];
    WithoutLock(lock, [&, submit = call->running] {
      if (submit) pipeline_.Submit(*call, call->request_bytes);
      call = nullptr;
    });
  } while (MayStartNext());
  WithoutLock(lock, [this] { StartPipeline(); });
  return true;
}

bool ExecuteSession::WriteAnswered(MutexLock& lock) {
  if (writing_ || answered_.empty()) return false;
  if (abandoned_) {
    std::deque<CallPointer> calls = std::exchange(answered_, {});
    WithoutLock(lock, [&] {
      for (const CallPointer& call : calls) call->ReleaseKept();
      calls.clear();
    });
    return true;
  }
  writing_ = true;
  for (int64_t bytes = 0; !answered_.empty(); answered_.pop_front()) {
    bytes += answered_.front()->memory.bytes() - kCallOverheadBytes + kOutcomeBytes;
    if (bytes > kFullReplyBytes && !being_written_.empty()) break;
    being_written_.push_back(std::move(answered_.front()));
  }
  WithoutLock(lock, [this] {
    WireWriter out;
    for (const CallPointer& call : being_written_) {
      out.Message(v1::ExecuteReply::kOutcomesFieldNumber, [&] { call->WriteOutcome(out); });
    }
    StartWrite(out);
  });
  return true;
}

bool ExecuteSession::ReadMore(MutexLock& lock) {
  // Refusals hold no memory, so their number is what stops a client that reads none of them.
  if (reading_ || end_ || waiting_bytes_ > window_ / kReadAheadShare ||
      std::ssize(answered_) * kCallOverheadBytes > window_ ||
      !waiting_memory_.Resize(waiting_bytes_).ok()) {
    return false;
  }
  message_memory_.ShrinkTo(standing_bytes_);
  const int64_t needed =
      lane_memory_ != nullptr ? 0 : std::max(standing_bytes_, kCallOverheadBytes + width_);
  if (absl::Status status = message_memory_.Resize(needed); !status.ok()) {
    // It is tried again as each of its own calls gives memory back.
    if (unanswered_.empty() && answered_.empty() && !writing_) end_ = std::move(status);
    return false;
  }
  reading_ = true;
  WithoutLock(lock, [this] { StartRead(); });
  return true;
}

}  // namespace matlane::server
