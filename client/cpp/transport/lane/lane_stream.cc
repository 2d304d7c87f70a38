#include "client/cpp/transport/lane/lane_stream.h"

#include <sys/eventfd.h>

#include <condition_variable>
#include <optional>
#include <utility>

#include "base/descriptor.h"
#include "base/mutex.h"
#include "base/status.h"

namespace matlane::internal {
namespace {

// A server that ends a lane for its age reads no more, and first finishes the calls that it has.
// Later calls on a stream would wait for those, so streams keep to young lanes.
constexpr std::chrono::seconds kOldestLane(10);

constexpr std::chrono::seconds kPauseWhenFull(5);

}  // namespace

// Its thread finds a lane, reads it, and calls the listener. A write starts on its caller's thread.
class LaneStreams::Stream final : public ExecuteStream {
 public:
  Stream(LaneStreams& streams, Replica replica, int64_t most_message_bytes, Listener& listener)
      : streams_(streams),
        replica_(std::move(replica)),
        most_message_bytes_(most_message_bytes),
        listener_(listener) {}

  void Start() override {
    streams_.threads_.Post([this] { Run(); });
  }

  void Write(const WireWriter& request) override {
    MutexLock lock(mutex_);
    if (ExecuteStream* substitute = substitute_.get()) {
      lock.unlock();
      return substitute->Write(request);
    }
    if (socket_ != nullptr) {
      // The thread meets any error again.
      socket_->Send(outgoing_.emplace(LaneFrame::Kind::kMessage, request));
    } else {
      held_ = request;
    }
    Wake();
  }

  void WritesDone() override {
    MutexLock lock(mutex_);
    writes_done_ = true;
    Wake();
    ExecuteStream* substitute = substitute_.get();
    lock.unlock();
    if (substitute != nullptr) substitute->WritesDone();
  }

  void Cancel() override {
    context_.Cancel();
    MutexLock lock(mutex_);
    if (socket_ != nullptr) socket_->Shutdown();
    ExecuteStream* substitute = substitute_.get();
    lock.unlock();
    if (substitute != nullptr) substitute->Cancel();
  }

 private:
  void Wake() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (socket_ != nullptr) eventfd_write(wake_.get(), 1);
    changed_.notify_one();
  }

  void Run() {
    wake_ = Descriptor(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC));
    if (!wake_.valid()) return Substitute();
    absl::StatusOr<std::unique_ptr<Lane>> lane =
        streams_.pool_.Take(context_, replica_, kOldestLane);
    if (absl::IsAborted(lane.status())) return Substitute();
    if (!lane.ok()) return End(lane.status());
    SetSocket(&(*lane)->socket());
    const absl::Status served = context_.cancelled() ? absl::CancelledError() : Serve(**lane);
    SetSocket(nullptr);
    const absl::Status fault = context_.cancelled() ? absl::CancelledError() : served;
    // The server gives no reason for ending a lane, so it may be this one.
    if (absl::IsAborted(fault)) streams_.OnServerFull();
    streams_.pool_.GiveBack(*std::move(lane), fault);
    End(fault.ok() ? fault : absl::UnavailableError(fault.message()));
  }

  void SetSocket(const LaneSocket* socket) {
    const MutexLock lock(mutex_);
    socket_ = socket;
    if (socket != nullptr && held_)
      outgoing_.emplace(LaneFrame::Kind::kMessage, *std::exchange(held_, std::nullopt));
  }

  // OK once every call is answered, and no more will be written.
  absl::Status Serve(Lane& lane) {
    // Answers may still come after a write has failed, until the lane ends.
    bool writable = true;
    for (;;) {
      eventfd_t wakes = 0;
      eventfd_read(wake_.get(), &wakes);
      MutexLock lock(mutex_);
      if (writes_done_ && writable) return absl::OkStatus();
      if (outgoing_) writable = socket_->Send(*outgoing_);
      const bool written = outgoing_ && (outgoing_->sent() || !writable);
      if (written) outgoing_.reset();
      const bool sending = outgoing_.has_value();
      lock.unlock();
      if (written) listener_.OnWritten(writable);
      RETURN_IF_ERROR(lane.socket().Wait(sending, kNever, wake_.get()));
      RETURN_IF_ERROR(DeliverReplies(lane));
    }
  }

  absl::Status DeliverReplies(Lane& lane) {
    for (;;) {
      ASSIGN_OR_RETURN(const std::optional<IncomingFrame> frame, lane.socket().NextFrame());
      if (!frame) return absl::OkStatus();
      ASSIGN_OR_RETURN(v1::ExecuteReply reply, ParseReply(*frame));
      listener_.OnReply(reply, lane.replica);
    }
  }

  void End(const absl::Status& status) {
    listener_.OnRepliesDone();
    MutexLock lock(mutex_);
    while (!writes_done_) {
      if (held_ || outgoing_) {
        held_.reset();
        outgoing_.reset();
        WithoutLock(lock, [this] { listener_.OnWritten(false); });
      } else {
        changed_.wait(lock);
      }
    }
    lock.unlock();
    listener_.OnEnd(status);
  }

  void Substitute() {
    wake_ = Descriptor();
    // Shared, since it may end and have this stream destroyed as soon as it is published.
    const std::shared_ptr<ExecuteStream> substitute =
        streams_.transport_.NewExecuteStream(replica_, most_message_bytes_, listener_);
    substitute->Start();
    MutexLock lock(mutex_);
    substitute_ = substitute;
    const std::optional<WireWriter> held = std::exchange(held_, std::nullopt);
    const bool writes_done = writes_done_;
    const bool cancelled = context_.cancelled();
    lock.unlock();
    if (cancelled) substitute->Cancel();
    if (held) substitute->Write(*held);
    if (writes_done) substitute->WritesDone();
  }

  LaneStreams& streams_;
  const Replica replica_;
  const int64_t most_message_bytes_;
  Listener& listener_;
  const CallOptions options_;
  CallContext context_{options_};
  // It changes only while socket_ is null.
  Descriptor wake_;

  Mutex mutex_;
  std::condition_variable changed_;
  // At most one of these two is set.
  const LaneSocket* socket_ ABSL_GUARDED_BY(mutex_) = nullptr;
  std::shared_ptr<ExecuteStream> substitute_ ABSL_GUARDED_BY(mutex_);
  // The write under way: on the socket, or held for want of either of those.
  std::optional<OutgoingFrame> outgoing_ ABSL_GUARDED_BY(mutex_);
  std::optional<WireWriter> held_ ABSL_GUARDED_BY(mutex_);
  bool writes_done_ ABSL_GUARDED_BY(mutex_) = false;
};

std::unique_ptr<ExecuteStream> LaneStreams::New(const Replica& replica, int64_t most_message_bytes,
                                                ExecuteStream::Listener& listener) {
  if (Clock::now() < lanes_from_.load())
    return transport_.NewExecuteStream(replica, most_message_bytes, listener);
  return std::make_unique<Stream>(*this, replica, most_message_bytes, listener);
}

void LaneStreams::OnServerFull() { lanes_from_ = After(kPauseWhenFull); }

}  // namespace matlane::internal
