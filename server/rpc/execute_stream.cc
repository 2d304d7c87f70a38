#include "server/rpc/execute_stream.h"

#include <deque>
#include <unordered_map>

#include "proto/grpc_bytes.h"
#include "proto/wire.h"
#include "server/rpc/decode_call.h"
#include "server/rpc/encode_reply.h"
#include "tensor/status.h"

namespace matlane::server {
namespace {

// A stream starts no more calls while its own hold this much, or this part of its team's memory.
constexpr int64_t kWindowBytes = 64 << 20;
constexpr int64_t kWindowShare = 4;
// But it may always have so many, so that one large call holds up neither small ones nor cancels.
constexpr int kLeastWindowCalls = 4;

// A stream of messages up to this size keeps the room to read and parse them for as long as it is
// open. So a full server still reads its calls, and refuses each at once.
constexpr int64_t kNarrowStreamBytes = 512 << 10;

// A reply message takes no more outcomes once it is this large.
constexpr int64_t kFullReplyBytes = 256 << 10;

absl::Status Stopping() { return absl::UnavailableError("the server is stopping"); }

}  // namespace

// Whatever happens to a stream changes its state under the lock, and then calls Advance, in which
// one thread at a time does all that has become possible. So outcomes that arrive meanwhile are
// packed together, and no lock is held around gRPC or the pipeline.
class ExecuteStreams::Stream final : public Rpc, public std::enable_shared_from_this<Stream> {
 public:
  Stream(const RpcStart& start, ExecuteStreams& streams)
      : Rpc(start),
        streams_(streams),
        window_(
            std::min(kWindowBytes, start.resources.MemoryOf(*start.caller.team) / kWindowShare)),
        width_(start.declared_bytes.value_or(start.resources.UnsizedBytes(*start.caller.team))),
        standing_bytes_(width_ <= kNarrowStreamBytes ? kCallOverheadBytes + 3 * width_ : 0),
        calls_memory_(kTooLarge, &start.caller.team->memory),
        message_memory_(start.caller.team->memory),
        idle_(start.resources.timers,
              [this] { Close(absl::UnavailableError("the stream was idle for too long")); }) {}

  // Reads no more, and ends with `status` once what was read is answered.
  void Close(const absl::Status& status) {
    std::unique_lock lock(mutex_);
    if (!end_) end_ = status;
    Advance(lock);
  }

  void Begin() {
    std::unique_lock lock(mutex_);
    Advance(lock);
  }

 private:
  class StreamCall;
  using CallPointer = std::shared_ptr<StreamCall>;

  class StreamCall final : public Call {
   public:
    StreamCall(Stream& stream, const v1::ExecuteCall& wrapper, int64_t bytes, CallRequest request)
        : Call(request.method, stream.start_.caller, stream.start_.resources.NewRequestId(),
               stream.calls_memory_),
          id(wrapper.id()),
          request_bytes(bytes),
          stream_(stream),
          request_(std::move(request)) {
      if (!wrapper.has_timeout_seconds()) return;
      deadline = After(std::chrono::duration<double>(wrapper.timeout_seconds()));
      expiry_.emplace(stream.start_.resources.timers,
                      [this] { stream_.shared_from_this()->OnExpired(id); });
    }

    void WatchDeadline() {
      if (expiry_) expiry_->Set(deadline);
    }

    void WriteOutcome(WireWriter& out) const {
      using Outcome = v1::CallOutcome;
      out.Varint(Outcome::kIdFieldNumber, static_cast<int64_t>(id));
      if (results_.ok()) {
        return out.Message(Outcome::kReplyFieldNumber, [&] {
          EncodeReply(*this, *results_, stream_.start_.resources.store, out);
        });
      }
      const absl::Status& status = results_.status();
      out.Varint(Outcome::kCodeFieldNumber, static_cast<int>(status.code()));
      out.String(Outcome::kMessageFieldNumber, std::string(status.message()));
      out.Varint(Outcome::kRequestIdFieldNumber, static_cast<int64_t>(request_id));
      if (const std::optional<Clock::duration> wait = stream_.start_.pipeline.RetryAfter(status)) {
        out.Double(Outcome::kRetryAfterSecondsFieldNumber, Seconds(*wait));
      }
    }

    void ReleaseKept() const {
      if (!results_.ok()) return;
      for (const Result& result : *results_) stream_.start_.resources.store.Release(result.handle);
    }

    const uint64_t id;
    const int64_t request_bytes;
    // Whether the pipeline has had it. For the thread that advances.
    bool started = false;

   private:
    absl::StatusOr<PlannedCall> Decode() override {
      return DecodeCall(std::move(request_), stream_.start_.resources.store, *this);
    }

    void Respond(absl::StatusOr<std::vector<Result>> results) override {
      request_.message.reset();
      results_ = std::move(results);
      stream_.shared_from_this()->OnAnswered(id);
    }

    Stream& stream_;
    CallRequest request_;
    absl::StatusOr<std::vector<Result>> results_;
    std::optional<Timer> expiry_;
  };

  void OnAnswered(uint64_t id) {
    std::unique_lock lock(mutex_);
    answered_.push_back(std::move(unanswered_.extract(id).mapped()));
    Advance(lock);
  }

  void OnExpired(uint64_t id) {
    std::unique_lock lock(mutex_);
    MarkUnwanted(id);
    Advance(lock);
  }

  void MarkUnwanted(uint64_t id) {
    const auto found = unanswered_.find(id);
    if (found != unanswered_.end()) unwanted_.push_back(found->second);
  }

  void OnReadDone(bool ok) override {
    if (!ok) return Close(absl::OkStatus());
    start_.resources.OnHost(*start_.caller.team,
                            static_cast<int64_t>(incoming_.Length()) / kInlineParsing,
                            [self = shared_from_this()] { self->Accept(); });
  }

  void Accept() {
    v1::ExecuteRequest request;
    // The token may have been withdrawn since the stream began.
    absl::Status status = start_.resources.teams.Authenticate(authorization_).status();
    const auto message_bytes = static_cast<int64_t>(incoming_.Length());
    if (status.ok()) status = ParseWithin(message_memory_, incoming_, request, standing_bytes_);
    const int64_t with_calls = message_bytes + request.calls_size() * int64_t{sizeof(StreamCall)};
    if (status.ok()) status = message_memory_.Resize(std::max(message_memory_.bytes(), with_calls));
    if (!status.ok()) return Close(status);
    std::vector<CallPointer> calls;
    calls.reserve(request.calls_size());
    for (v1::ExecuteCall& call : *request.mutable_calls()) {
      const auto bytes = static_cast<int64_t>(call.ByteSizeLong());
      calls.push_back(std::make_shared<StreamCall>(*this, call, bytes, TakeRequest(call)));
    }

    std::unique_lock lock(mutex_);
    for (CallPointer& call : calls) {
      if (end_) break;
      if (unanswered_.emplace(call->id, call).second) {
        call->WatchDeadline();
        waiting_.push_back(std::move(call));
      } else {
        end_ = Invalid("call id ", call->id, " is already in use on this stream");
      }
    }
    for (const uint64_t id : request.cancel()) MarkUnwanted(id);
    reading_ = false;
    Advance(lock);
  }

  void OnWriteDone(bool ok) override {
    StopAwaitingClient();
    outgoing_.Clear();
    for (const CallPointer& call : being_written_) {
      if (!ok) call->ReleaseKept();
    }
    being_written_.clear();
    std::unique_lock lock(mutex_);
    writing_ = false;
    if (!ok) Abandon();
    Advance(lock);
  }

  void OnCancel() override {
    std::unique_lock lock(mutex_);
    Abandon();
    Advance(lock);
  }

  void OnDone() override {
    stall_.Stop();
    idle_.Stop();
    std::unique_lock lock(streams_.mutex_);
    const auto last = streams_.open_.extract(shared_from_this());
    lock.unlock();
  }

  void Abandon() {
    if (std::exchange(abandoned_, true)) return;
    end_ = CancelledError();
    for (const auto& call : unanswered_) unwanted_.push_back(call.second);
  }

  void Advance(std::unique_lock<std::mutex>& lock) {
    if (std::exchange(advancing_, true)) return;
    while (CancelUnwanted(lock) || SubmitWaiting(lock) || WriteAnswered(lock) || ReadMore(lock))
      continue;
    // An open stream holds room for its next message, which an idle client must not keep for ever.
    if (const bool idle = unanswered_.empty() && !writing_ && !end_;
        idle != std::exchange(was_idle_, idle)) {
      idle_.Set(idle ? After(start_.resources.config.stall_timeout) : kNever);
    }
    // Once it has finished, no thread may advance it again.
    advancing_ = end_ && unanswered_.empty() && answered_.empty() && !writing_;
    if (!advancing_) return;
    const absl::Status status = *end_;
    lock.unlock();
    if (!status.ok() && !absl::IsCancelled(status)) Record(status);
    Finish(status);
  }

  // Each of these four gives up the lock for a while and returns true, or does nothing.

  bool CancelUnwanted(std::unique_lock<std::mutex>& lock) {
    if (unwanted_.empty()) return false;
    std::vector<CallPointer> calls = std::exchange(unwanted_, {});
    lock.unlock();
    for (const CallPointer& call : calls) {
      std::exchange(call->started, true) ? start_.pipeline.Cancel(*call)
                                         : start_.pipeline.Refuse(*call, CancelledError());
    }
    calls.clear();
    lock.lock();
    return true;
  }

  bool SubmitWaiting(std::unique_lock<std::mutex>& lock) {
    const auto ready = [&] {
      if (waiting_.empty()) return false;
      const auto running = std::ssize(unanswered_) - std::ssize(waiting_);
      return waiting_.front()->started || calls_memory_.in_use() < window_ ||
             (running < kLeastWindowCalls && answered_.empty() && !writing_);
    };
    if (!ready()) return false;
    do {
      CallPointer call = std::move(waiting_.front());
      waiting_.pop_front();
      lock.unlock();
      message_memory_.ShrinkTo(
          std::max(message_memory_.bytes() - call->request_bytes, standing_bytes_));
      if (!std::exchange(call->started, true)) start_.pipeline.Submit(*call, call->request_bytes);
      call = nullptr;
      lock.lock();
    } while (ready());
    lock.unlock();
    start_.pipeline.Start();
    lock.lock();
    return true;
  }

  bool WriteAnswered(std::unique_lock<std::mutex>& lock) {
    if (writing_ || answered_.empty()) return false;
    if (abandoned_) {
      std::deque<CallPointer> calls = std::exchange(answered_, {});
      lock.unlock();
      for (const CallPointer& call : calls) call->ReleaseKept();
      calls.clear();
      lock.lock();
      return true;
    }
    writing_ = true;
    for (int64_t bytes = 0; !answered_.empty(); answered_.pop_front()) {
      bytes += answered_.front()->memory.bytes() - kCallOverheadBytes + kOutcomeBytes;
      if (bytes > kFullReplyBytes && !being_written_.empty()) break;
      being_written_.push_back(std::move(answered_.front()));
    }
    lock.unlock();
    WireWriter out;
    for (const CallPointer& call : being_written_) {
      out.Message(v1::ExecuteReply::kOutcomesFieldNumber, [&] { call->WriteOutcome(out); });
    }
    outgoing_ = ToBytes(out);
    AwaitClient();
    start_.stream.StartWrite(outgoing_);
    lock.lock();
    return true;
  }

  bool ReadMore(std::unique_lock<std::mutex>& lock) {
    // Refusals hold no memory, so their number is what stops a client that reads none of them.
    if (reading_ || end_ || !waiting_.empty() ||
        std::ssize(answered_) * kCallOverheadBytes > window_)
      return false;
    message_memory_.ShrinkTo(standing_bytes_);
    const int64_t needed = std::max(standing_bytes_, kCallOverheadBytes + width_);
    if (absl::Status status = message_memory_.Resize(needed); !status.ok()) {
      // It is tried again as each of its own calls gives memory back.
      if (unanswered_.empty() && answered_.empty() && !writing_) end_ = std::move(status);
      return false;
    }
    reading_ = true;
    lock.unlock();
    start_.stream.StartRead(incoming_);
    lock.lock();
    return true;
  }

  // A message of many small calls may be this many times larger than one call that is parsed where
  // it arrives.
  static constexpr int64_t kInlineParsing = 8;
  // An outcome's size apart from its tensors, roughly.
  static constexpr int64_t kOutcomeBytes = 128;

  ExecuteStreams& streams_;
  const std::string authorization_{MetadataOf(start_.stream.context(), kAuthorizationKey)};
  const int64_t window_;
  const int64_t width_;
  const int64_t standing_bytes_;
  MemoryBudget calls_memory_;

  // These belong to the read while reading_, and otherwise to the thread that advances.
  MemoryBudget::Reservation message_memory_;
  grpc::ByteBuffer incoming_;
  // These likewise to the write.
  grpc::ByteBuffer outgoing_;
  std::vector<CallPointer> being_written_;

  std::mutex mutex_;
  // All guarded by mutex_, under which no call may be destroyed, as that waits for its timer.
  std::unordered_map<uint64_t, CallPointer> unanswered_;
  // Those that the window has not let start, and any that were cancelled meanwhile.
  std::deque<CallPointer> waiting_;
  std::vector<CallPointer> unwanted_;
  std::deque<CallPointer> answered_;
  std::optional<absl::Status> end_;
  bool reading_ = false;
  bool writing_ = false;
  bool advancing_ = false;
  bool abandoned_ = false;
  bool was_idle_ = false;

  Timer idle_;
};

Rpc* ExecuteStreams::Open(const RpcStart& start) {
  const auto stream = std::make_shared<Stream>(start, *this);
  std::unique_lock lock(mutex_);
  if (draining_) return NewRefusal(start, Stopping());
  open_.insert(stream);
  lock.unlock();
  stream->Begin();
  return stream.get();
}

void ExecuteStreams::Drain() {
  std::unique_lock lock(mutex_);
  draining_ = true;
  const auto streams = open_;
  lock.unlock();
  for (const std::shared_ptr<Stream>& stream : streams) stream->Close(Stopping());
}

}  // namespace matlane::server
