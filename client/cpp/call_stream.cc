#include "client/cpp/call_stream.h"

#include <algorithm>
#include <utility>

#include "client/cpp/connection.h"

namespace matlane::internal {
namespace {

// A message takes no more calls than fit in this, so that the server can start on the first ones.
constexpr int64_t kFullMessageBytes = 512 << 10;
constexpr int kMostCallsInAMessage = 128;
constexpr int64_t kMostCancelBytes = 16;

}  // namespace

CallStream::CallStream(Connection& connection, Replica target, int64_t most_message_bytes,
                       Owner& owner)
    : target(std::move(target)),
      most_message_bytes(most_message_bytes),
      owner_(owner),
      stream_(connection.NewExecuteStream(this->target, most_message_bytes, *this)) {}

void CallStream::Start() {
  stream_->Start();
  OnWritten(true);
}

bool CallStream::Add(const AsyncCallPointer& call) {
  const MutexLock lock(mutex_);
  if (retired_ || call->work.size() + kCallFramingBytes > most_message_bytes) return false;
  unsent_.emplace_hint(unsent_.end(), call->id, call);
  return true;
}

bool CallStream::Withdraw(uint64_t id) {
  const MutexLock lock(mutex_);
  if (unsent_.erase(id) > 0) return true;
  const auto found = sent_.find(id);
  if (found == sent_.end() || found->second == nullptr) return false;
  if (std::find(lending_.begin(), lending_.end(), id) != lending_.end()) {
    withdrawing_.push_back(found->second);
    return false;
  }
  found->second = nullptr;
  cancels_.push_back(static_cast<int64_t>(id));
  return true;
}

void CallStream::Retire() {
  const MutexLock lock(mutex_);
  retired_ = true;
}

CallStream::State CallStream::state() const {
  const MutexLock lock(mutex_);
  return {!retired_, unsent_.size() + sent_.size()};
}

Replica CallStream::replica() const {
  const MutexLock lock(mutex_);
  return replica_;
}

void CallStream::Flush() {
  MutexLock lock(mutex_);
  if (writing_) return;
  if (broken_ || (retired_ && unsent_.empty() && sent_.empty())) {
    // For good.
    writing_ = true;
    lock.unlock();
    return stream_->WritesDone();
  }
  if (unsent_.empty() && cancels_.empty()) return;

  WireWriter out;
  const int64_t full = std::min(kFullMessageBytes, most_message_bytes);
  for (; !cancels_.empty() && out.size() + kMostCancelBytes <= full; cancels_.pop_back()) {
    out.Varint(v1::ExecuteRequest::kCancelFieldNumber, cancels_.back());
  }
  for (int calls = 0; calls < kMostCallsInAMessage && !unsent_.empty(); ++calls) {
    AsyncCallPointer& call = unsent_.begin()->second;
    if (out.size() > 0 && out.size() + call->work.size() + kCallFramingBytes > full) break;
    out.Message(v1::ExecuteRequest::kCallsFieldNumber, [&] {
      out.Varint(v1::ExecuteCall::kIdFieldNumber, static_cast<int64_t>(call->id));
      if (call->context.deadline != kNever) {
        out.Double(v1::ExecuteCall::kTimeoutSecondsFieldNumber,
                   Seconds(call->context.deadline - Clock::now()));
      }
      out.Append(call->work);
    });
    if (HasLentOperands(call->request)) lending_.push_back(call->id);
    sent_.emplace(unsent_.begin()->first, std::move(call));
    unsent_.erase(unsent_.begin());
  }
  writing_ = true;
  lock.unlock();
  stream_->Write(out);
}

void CallStream::Break() {
  const MutexLock lock(mutex_);
  broken_ = retired_ = true;
}

void CallStream::OnWritten(bool ok) {
  if (!ok) Break();
  MutexLock lock(mutex_);
  writing_ = false;
  lending_.clear();
  const std::vector<AsyncCallPointer> withdrawing = std::exchange(withdrawing_, {});
  lock.unlock();
  for (const AsyncCallPointer& call : withdrawing) call->context.InterruptAgain();
  Flush();
}

void CallStream::OnReply(v1::ExecuteReply& reply, const Replica& from) {
  std::vector<AsyncCallPointer> calls;
  calls.reserve(reply.outcomes_size());
  MutexLock lock(mutex_);
  if (replica_.empty()) replica_ = from;
  for (const v1::CallOutcome& outcome : reply.outcomes()) {
    auto found = sent_.extract(outcome.id());
    calls.push_back(found ? std::move(found.mapped()) : nullptr);
  }
  lock.unlock();
  for (int i = 0; i < reply.outcomes_size(); ++i) {
    owner_.OnOutcome(std::exchange(calls[i], nullptr), *reply.mutable_outcomes(i), from);
  }
  Flush();
}

void CallStream::OnRepliesDone() {
  Break();
  Flush();
}

void CallStream::OnEnd(const absl::Status& status) {
  std::vector<AsyncCallPointer> unanswered;
  MutexLock lock(mutex_);
  for (auto& entry : std::exchange(sent_, {})) {
    if (entry.second != nullptr) unanswered.push_back(std::move(entry.second));
  }
  for (auto& entry : std::exchange(unsent_, {})) unanswered.push_back(std::move(entry.second));
  lock.unlock();
  owner_.OnEnd(*this, status, std::move(unanswered));
}

}  // namespace matlane::internal
