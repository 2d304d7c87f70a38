#include "client/cpp/transport/grpc/execute_stream.h"

#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/support/client_callback.h>

#include "proto/grpc_bytes.h"

namespace matlane::internal {
namespace {

class GrpcExecuteStream final : public ExecuteStream,
                                grpc::ClientBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer> {
 public:
  GrpcExecuteStream(Channels& channels, const Replica& replica, int64_t most_message_bytes,
                    Listener& listener)
      : channels_(channels), channel_(channels.To(replica)), listener_(listener) {
    channels.AddMetadata(context_, most_message_bytes);
  }

  void Start() override {
    grpc::GenericStub(channel_).PrepareBidiStreamingCall(&context_, PathOf("Execute"), {}, this);
    // Other threads write, so the stream must not end until the writing side is given up.
    AddHold();
    StartRead(&incoming_);
    StartCall();
  }

  void Write(const WireWriter& request) override {
    outgoing_ = ToBytes(request);
    StartWrite(&outgoing_);
  }

  void WritesDone() override {
    StartWritesDone();
    RemoveHold();
  }

  void Cancel() override { context_.TryCancel(); }

 private:
  void OnWriteDone(bool ok) override {
    outgoing_.Clear();
    listener_.OnWritten(ok);
  }

  void OnReadDone(bool ok) override {
    v1::ExecuteReply reply;
    if (!ok || !Parse(incoming_, reply).ok()) {
      if (ok) Cancel();
      return listener_.OnRepliesDone();
    }
    if (answered_by_.empty()) answered_by_ = channels_.AnsweredBy(context_);
    listener_.OnReply(reply, answered_by_);
    StartRead(&incoming_);
  }

  void OnDone(const grpc::Status& status) override {
    listener_.OnEnd(channels_.StatusOf(context_, status));
  }

  Channels& channels_;
  const std::shared_ptr<grpc::Channel> channel_;
  Listener& listener_;
  grpc::ClientContext context_;
  grpc::ByteBuffer incoming_;
  grpc::ByteBuffer outgoing_;
  Replica answered_by_;
};

}  // namespace

std::unique_ptr<ExecuteStream> NewGrpcExecuteStream(Channels& channels, const Replica& replica,
                                                    int64_t most_message_bytes,
                                                    ExecuteStream::Listener& listener) {
  return std::make_unique<GrpcExecuteStream>(channels, replica, most_message_bytes, listener);
}

}  // namespace matlane::internal
