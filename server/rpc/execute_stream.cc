#include "server/rpc/execute_stream.h"

#include "proto/grpc_bytes.h"
#include "server/call/execute_session.h"

namespace matlane::server {
namespace {

absl::Status Stopping() { return absl::UnavailableError("the server is stopping"); }

}  // namespace

// An ExecuteSession over gRPC.
class ExecuteStreams::Stream final : public Rpc, public ExecuteSession {
 public:
  Stream(const RpcStart& start, ExecuteStreams& streams)
      : Rpc(start),
        ExecuteSession(start.resources, start.pipeline, start.caller, start.declared_bytes),
        streams_(streams) {}

 private:
  void StartRead() override { start_.stream.StartRead(incoming_); }

  void OnReadDone(bool ok) override {
    ok ? OnMessage(static_cast<int64_t>(incoming_.Length())) : Close(absl::OkStatus());
  }

  absl::Status ParseMessage(MemoryBudget::Reservation& memory, int64_t least_bytes,
                            v1::ExecuteRequest& request) override {
    absl::Status status = ParseWithin(memory, incoming_, request, least_bytes);
    incoming_.Clear();
    return status;
  }

  void StartWrite(const WireWriter& reply) override {
    outgoing_ = ToBytes(reply);
    AwaitClient();
    start_.stream.StartWrite(outgoing_);
  }

  void OnWriteDone(bool ok) override {
    StopAwaitingClient();
    outgoing_.Clear();
    OnWritten(ok);
  }

  void OnCancel() override { OnAbandoned(); }

  void End(const absl::Status& status) override {
    if (!status.ok() && !absl::IsCancelled(status)) Record(status);
    Finish(status);
  }

  void OnDone() override {
    stall_.Stop();
    OnEnded();
    MutexLock lock(streams_.mutex_);
    const auto last = streams_.open_.extract(shared_from_this());
    lock.unlock();
  }

  ExecuteStreams& streams_;
  grpc::ByteBuffer incoming_;
  grpc::ByteBuffer outgoing_;
};

Rpc* ExecuteStreams::Open(const RpcStart& start) {
  const auto stream = std::make_shared<Stream>(start, *this);
  MutexLock lock(mutex_);
  if (draining_) return NewRefusal(start, Stopping());
  open_.insert(stream);
  lock.unlock();
  stream->Begin();
  return stream.get();
}

void ExecuteStreams::Drain() {
  MutexLock lock(mutex_);
  draining_ = true;
  const auto streams = open_;
  lock.unlock();
  for (const std::shared_ptr<ExecuteSession>& stream : streams) stream->Close(Stopping());
}

}  // namespace matlane::server
