#include "client/cpp/multiplexer.h"

#include <algorithm>

#include "client/cpp/connection.h"
#include "client/cpp/retry_after.h"

namespace matlane::internal {
namespace {

using namespace std::chrono_literals;

constexpr int kHelperThreads = 8;
constexpr auto kStreamLife = 250ms;
constexpr auto kReplicaMemory = 10s;

// The server sets aside room for a stream's largest message, so a stream is no wider than it needs.
constexpr int64_t kQuietStreamWidth = 128 << 10;
constexpr int64_t kBusyStreamWidth = 512 << 10;
// So many calls under way get two streams, so that one's message travels while the other's is run.
constexpr size_t kBusyCalls = 32;

void Finish(AsyncCall& call, absl::StatusOr<Reply> outcome) {
  // The call may outlive the client, and must keep nothing of it.
  call.context.SetInterrupt(nullptr);
  call.give_up.reset();
  call.outcome->Complete(std::move(outcome));
}

}  // namespace

Multiplexer::Multiplexer(Connection& connection)
    : connection_(connection),
      helpers_(kHelperThreads),
      rotation_(timers_, [this] { RetireOldStreams(); }) {}

PendingReply Multiplexer::Start(Request request) {
  CopyOperandsUnlessLent(request);
  const auto call = std::make_shared<AsyncCall>(std::move(request));
  PendingReply pending(call->outcome);
  if (!call->request.refusal.ok()) {
    Finish(*call, call->request.refusal);
    return pending;
  }
  call->id = ++calls_started_;
  const std::weak_ptr<AsyncCall> weak = call;
  call->outcome->cancel = [weak] {
    if (const AsyncCallPointer live = weak.lock()) live->context.Cancel();
  };
  Timer& give_up = call->give_up.emplace(timers_, [this, weak] { GiveUp(weak.lock()); });
  call->context.SetInterrupt([&give_up] { give_up.Set(Clock::now()); });
  if (call->context.deadline != kNever) give_up.Set(call->context.deadline);

  EncodeWork(call->request, connection_.PreparedName(call->request), call->work);
  const bool fits =
      call->work.size() + CallStream::kCallFramingBytes <= connection_.most_inline_bytes();
  // A stream has one set of metadata, so a traced call needs an RPC of its own.
  fits && call->request.call.traceparent.empty() ? Send(call) : HandOver(call);
  return pending;
}

absl::Status Multiplexer::ReasonToStop(const AsyncCall& call) const {
  if (closed_) return absl::CancelledError("the client is closing");
  if (call.context.cancelled()) return absl::CancelledError("the call was cancelled");
  if (call.context.deadline != kNever && Clock::now() >= call.context.deadline) {
    return absl::DeadlineExceededError("the deadline passed");
  }
  return absl::OkStatus();
}

void Multiplexer::Send(const AsyncCallPointer& call) {
  call->replica = connection_.ReplicaFor(call->request);
  Replica target = connection_.transport().several_replicas() ? call->replica : Replica();
  MutexLock lock(mutex_);
  if (absl::Status stop = ReasonToStop(*call); !stop.ok()) {
    lock.unlock();
    return Finish(*call, std::move(stop));
  }
  absl::InlinedVector<const StreamPointer*, 4> open;
  size_t under_way = 0;
  for (const StreamPointer& stream : streams_) {
    if (stream->target != target) continue;
    const CallStream::State state = stream->state();
    under_way += state.unanswered;
    if (state.open) open.push_back(&stream);
  }
  const bool busy = under_way >= kBusyCalls;
  const size_t wanted = std::max<size_t>(target.empty() ? replicas_.size() : 1, busy ? 2 : 1);
  const StreamPointer chosen = open.size() < wanted ? nullptr : *open[call->id % open.size()];
  const int64_t least_width =
      std::min(busy ? kBusyStreamWidth : kQuietStreamWidth, connection_.most_inline_bytes() / 32);
  if (chosen != nullptr && chosen->most_message_bytes >= least_width && chosen->Add(call)) {
    lock.unlock();
    return chosen->Flush();
  }

  const int64_t needed = call->work.size() + CallStream::kCallFramingBytes;
  const int64_t width = std::max(needed + needed / 8, least_width);
  if (streams_.empty()) rotation_.Set(After(kStreamLife));
  Owner& owner = *this;
  const StreamPointer fresh = streams_.emplace_back(std::make_shared<CallStream>(
      connection_, std::move(target), std::min(width, connection_.most_inline_bytes()), owner));
  fresh->Add(call);
  if (chosen != nullptr) chosen->Retire();
  lock.unlock();
  fresh->Start();
  if (chosen != nullptr) chosen->Flush();
}

void Multiplexer::HandOver(const AsyncCallPointer& call, std::optional<Reply> reply) {
  MutexLock lock(mutex_);
  if (absl::Status stop = ReasonToStop(*call); !stop.ok()) {
    lock.unlock();
    return Finish(*call, std::move(stop));
  }
  handed_over_.insert(call);
  helpers_.Post([this, call, reply = std::move(reply)]() mutable { Help(call, std::move(reply)); });
}

void Multiplexer::AwaitRoom(const AsyncCallPointer& call, absl::Status refusal) {
  connection_.OnServerFull();
  if (connection_.retry_for() <= Clock::duration::zero()) return Finish(*call, std::move(refusal));
  call->context.refused_since = Clock::now();
  HandOver(call);
}

void Multiplexer::Help(const AsyncCallPointer& call, std::optional<Reply> reply) {
  MutexLock lock(mutex_);
  if (handed_over_.erase(call) == 0) return;
  const absl::Status stop = ReasonToStop(*call);
  blocking_.insert(call);
  lock.unlock();
  Finish(*call, !stop.ok() ? stop
                : reply    ? connection_.Collect(call->request, *std::move(reply), call->context)
                           : connection_.Call(call->request, call->context));
  lock.lock();
  blocking_.erase(call);
}

// A call that is on its way between two places is stopped at the next, by ReasonToStop.
void Multiplexer::GiveUp(const AsyncCallPointer& call) {
  if (call == nullptr) return;
  MutexLock lock(mutex_);
  const auto found =
      std::find_if(streams_.begin(), streams_.end(),
                   [&](const StreamPointer& stream) { return stream->Withdraw(call->id); });
  if (found == streams_.end() && handed_over_.erase(call) == 0) return;
  StreamPointer stream = found != streams_.end() ? *found : nullptr;
  const absl::Status reason = ReasonToStop(*call);
  ++busy_;
  lock.unlock();
  if (stream != nullptr) std::exchange(stream, nullptr)->Flush();
  Finish(*call, reason);
  lock.lock();
  if (--busy_ == 0) idle_.notify_all();
}

void Multiplexer::OnOutcome(const AsyncCallPointer& call, v1::CallOutcome& outcome,
                            const Replica& from) {
  v1::OperatorReply& message = *outcome.mutable_reply();
  const bool kept = !message.results().empty() && message.results(0).has_resident();
  if (call == nullptr) {
    // Handles are released by being dropped.
    if (kept) connection_.Decode({}, message, from).IgnoreError();
    return;
  }
  if (outcome.code() != 0) {
    absl::Status error(static_cast<absl::StatusCode>(outcome.code()), outcome.message());
    if (absl::IsUnavailable(error) || absl::IsNotFound(error)) return HandOver(call);
    if (const auto& program = call->request.program) {
      if (IsUnknownProgram(error)) return HandOver(call);
      error = WithOperandLabel(*program->steps, error);
    }
    error = WithRetryAfter(std::move(error), outcome.retry_after_seconds());
    return RetryAfter(error) ? AwaitRoom(call, std::move(error)) : Finish(*call, std::move(error));
  }
  absl::StatusOr<Reply> reply = connection_.Decode(call->request, message, from);
  for (int i = 0; reply.ok() && kept && i < std::ssize(reply->results); ++i) {
    if (AwaitsDownload(call->request, *reply, i)) return HandOver(call, *std::move(reply));
  }
  if (kept && from != call->replica && connection_.transport().several_replicas())
    return HandOver(call);
  Finish(*call, std::move(reply));
}

void Multiplexer::OnEnd(CallStream& stream, const absl::Status& status,
                        std::vector<AsyncCallPointer> unanswered) {
  MutexLock lock(mutex_);
  const auto found = std::find_if(streams_.begin(), streams_.end(),
                                  [&](const StreamPointer& each) { return each.get() == &stream; });
  StreamPointer last = std::move(*found);
  streams_.erase(found);
  ++busy_;
  lock.unlock();
  last = nullptr;
  const Clock::time_point now = Clock::now();
  for (const AsyncCallPointer& call : std::exchange(unanswered, {})) {
    if (!RetryAfter(status)) call->context.failing_since = now;
    // Alone, each call gets another attempt, or an error of its own.
    RetryAfter(status) ? AwaitRoom(call, status) : HandOver(call);
  }
  lock.lock();
  if (--busy_ == 0) idle_.notify_all();
}

void Multiplexer::RetireOldStreams() {
  std::vector<StreamPointer> retired;
  MutexLock lock(mutex_);
  const Clock::time_point now = Clock::now();
  int open_less_draining = 0;
  for (const StreamPointer& stream : streams_) open_less_draining += stream->state().open ? 1 : -1;
  for (const StreamPointer& stream : streams_) {
    const CallStream::State state = stream->state();
    if (const Replica replica = stream->replica(); !replica.empty()) replicas_[replica] = now;
    // Each stream has a window on the server, so their number must not grow with a backlog.
    if (state.open && now - stream->opened_at >= kStreamLife &&
        (state.unanswered == 0 || open_less_draining > 0)) {
      retired.emplace_back(stream)->Retire();
    }
  }
  std::erase_if(replicas_, [&](const auto& heard) { return now - heard.second > kReplicaMemory; });
  if (!streams_.empty()) rotation_.Set(After(kStreamLife));
  lock.unlock();
  for (const StreamPointer& stream : retired) stream->Flush();
}

void Multiplexer::Close() {
  MutexLock lock(mutex_);
  closed_ = true;
  std::vector<StreamPointer> streams = streams_;
  const auto blocking = blocking_;
  lock.unlock();
  for (const AsyncCallPointer& call : blocking) call->context.Cancel();
  for (const StreamPointer& stream : std::exchange(streams, {})) stream->Cancel();
  helpers_.Finish();
  lock.lock();
  while (!streams_.empty() || busy_ > 0) idle_.wait(lock);
  lock.unlock();
  rotation_.Stop();
}

}  // namespace matlane::internal
