#include "server/rpc/inference/infer_streams.h"

#include <deque>
#include <memory>
#include <optional>
#include <utility>

#include "base/status.h"
#include "inference/open_inference.pb.h"
#include "proto/grpc_bytes.h"
#include "server/rpc/inference/infer_call.h"
#include "tensor/sizes.h"

namespace matlane::server {
namespace {

// A stream reads no more while it has so many requests whose responses are not written.
constexpr size_t kMostRequests = 64;

absl::Status Stopping() { return absl::UnavailableError("the server is stopping"); }

// What a stream holds while it waits for its next request.
int64_t RoomForRequest(const RpcStart& start) {
  return start.declared_bytes.value_or(start.resources.UnsizedBytes(*start.caller.team));
}

}  // namespace

// Runs its requests side by side, and answers them in order. It deletes itself.
class InferStreams::Stream final : public Rpc {
 public:
  Stream(const RpcStart& start, InferStreams& streams, int64_t room)
      : Rpc(start),
        streams_(streams),
        room_(room),
        message_memory_(start.caller.team->memory),
        idle_(start.resources.timers,
              [this] { Close(absl::UnavailableError("the stream was idle for too long")); }) {
    const MutexLock lock(mutex_);
    Advance();
  }

  // Reads no more, and ends with `status` once what was read is answered.
  void Close(const absl::Status& status) {
    const MutexLock lock(mutex_);
    if (!end_) end_ = status;
    Advance();
  }

 private:
  class Request final : public InferCall {
   public:
    Request(Stream& stream, grpc::ByteBuffer& message)
        : InferCall(stream.start_, stream.start_.resources.NewRequestId()), stream_(stream) {
      request_.Swap(&message);
    }

    // Set under the stream's lock, once the pipeline is done with it.
    std::optional<grpc::ByteBuffer> response;

   private:
    void Respond(absl::StatusOr<std::vector<Result>> results) override {
      using Wrapper = inference::ModelStreamInferResponse;
      request_.Clear();
      const absl::StatusOr<WireWriter> encoded = Encode(results);
      WireWriter out;
      if (!encoded.ok()) {
        out.String(Wrapper::kErrorMessageFieldNumber,
                   encoded.status().ToString(absl::StatusToStringMode::kWithNoExtraData));
      }
      out.Message(Wrapper::kInferResponseFieldNumber, [&] {
        encoded.ok() ? out.Append(*encoded)
                     : out.String(inference::ModelInferResponse::kIdFieldNumber, id());
      });
      const grpc::ByteBuffer bytes = ToBytes(out);
      const MutexLock lock(stream_.mutex_);
      response = bytes;
      --stream_.running_;
      stream_.Advance();
    }

    Stream& stream_;
  };

  // Does what has become possible. gRPC reports on each step later, from the polling thread.
  void Advance() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (finished_) return;
    if (!writing_ && !abandoned_ && !requests_.empty() && requests_.front()->response) {
      writing_ = true;
      AwaitClient();
      start_.stream.StartWrite(*requests_.front()->response);
    }
    if (!reading_ && !end_ && requests_.size() < kMostRequests) ReadNext();
    // It holds room for its next message, which an idle client must not keep for ever.
    idle_.Set(requests_.empty() && !end_ ? After(start_.resources.config.stall_timeout) : kNever);
    finished_ = end_ && running_ == 0 && !writing_ && (requests_.empty() || abandoned_);
    if (!finished_) return;
    if (!end_->ok() && !absl::IsCancelled(*end_)) Record(*end_);
    Finish(*end_);
  }

  void ReadNext() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const absl::Status status = message_memory_.Resize(kCallOverheadBytes + room_);
    reading_ = status.ok();
    if (reading_) return start_.stream.StartRead(message_);
    // Otherwise it is tried again as its own requests give memory back.
    if (requests_.empty()) end_ = status;
  }

  void OnReadDone(bool ok) override {
    if (!ok) return Close(absl::OkStatus());
    MutexLock lock(mutex_);
    if (end_) return;
    const auto bytes = static_cast<int64_t>(message_.Length());
    Request& request = *requests_.emplace_back(std::make_unique<Request>(*this, message_));
    ++running_;
    message_memory_.ShrinkTo(0);
    WithoutLock(lock, [&] { start_.pipeline.Submit(request, bytes); });
    reading_ = false;
    Advance();
  }

  void OnWriteDone(bool ok) override {
    if (!ok) OnCancel();
    const MutexLock lock(mutex_);
    StopAwaitingClient();
    writing_ = false;
    requests_.pop_front();
    Advance();
  }

  void OnCancel() override {
    MutexLock lock(mutex_);
    if (std::exchange(abandoned_, true)) return;
    end_ = CancelledError();
    std::vector<Request*> running;
    for (const auto& request : requests_) {
      if (!request->response) running.push_back(request.get());
    }
    WithoutLock(lock, [&] {
      for (Request* request : running) start_.pipeline.Cancel(*request);
    });
    Advance();
  }

  void OnDone() override {
    idle_.Stop();
    {
      const MutexLock all(streams_.mutex_);
      // The thread that finished it may not have let go yet.
      const MutexLock own(mutex_);
      streams_.open_.erase(this);
      streams_.room_of_team_[start_.caller.team->id] -= room_;
    }
    delete this;
  }

  InferStreams& streams_;
  const int64_t room_;
  Mutex mutex_;
  grpc::ByteBuffer message_;
  MemoryBudget::Reservation message_memory_ ABSL_GUARDED_BY(mutex_);
  // Only the polling thread adds and removes them, so it may use one without the lock.
  std::deque<std::unique_ptr<Request>> requests_ ABSL_GUARDED_BY(mutex_);
  // How many of them the pipeline has.
  int running_ ABSL_GUARDED_BY(mutex_) = 0;
  std::optional<absl::Status> end_ ABSL_GUARDED_BY(mutex_);
  bool reading_ ABSL_GUARDED_BY(mutex_) = false;
  bool writing_ ABSL_GUARDED_BY(mutex_) = false;
  bool abandoned_ ABSL_GUARDED_BY(mutex_) = false;
  bool finished_ ABSL_GUARDED_BY(mutex_) = false;
  Timer idle_;
};

Rpc* InferStreams::Open(const RpcStart& start) {
  const MutexLock lock(mutex_);
  if (draining_) return NewRefusal(start, Stopping());
  const int64_t room = RoomForRequest(start);
  const int64_t most = start.resources.MemoryOf(*start.caller.team) / kUnsizedShare;
  int64_t& held = room_of_team_[start.caller.team->id];
  if (held > 0 && room > most - held) {
    return NewRefusal(start, Temporary(Exhausted("the team's open streams already hold ",
                                                 FormatBytes(held), " for their next requests")));
  }
  held += room;
  return *open_.insert(new Stream(start, *this, room)).first;
}

void InferStreams::Drain() {
  const MutexLock lock(mutex_);
  draining_ = true;
  for (Stream* stream : open_) stream->Close(Stopping());
}

}  // namespace matlane::server
