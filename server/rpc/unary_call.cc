// An operator or a program as an RPC of its own.

#include <grpcpp/support/proto_buffer_reader.h>

#include "base/status.h"
#include "proto/grpc_bytes.h"
#include "proto/lifted_arrays.h"
#include "server/call/decode_call.h"
#include "server/call/encode_reply.h"
#include "server/call/parse_within.h"
#include "server/rpc/rpc.h"

namespace matlane::server {
namespace {

class UnaryCall final : public Rpc, Call {
 public:
  explicit UnaryCall(const RpcStart& start)
      : Rpc(start), Call(start.method, start.caller, start.request_id, start.caller.team->memory) {
    deadline = After(start.stream.context().deadline() - std::chrono::system_clock::now());
    start_.pipeline.Receive(*this, start.declared_bytes);
  }

 private:
  void StartReading() override {
    AwaitClient();
    start_.stream.StartRead(request_);
  }

  void OnReadDone(bool ok) override {
    StopAwaitingClient();
    if (!ok) return start_.pipeline.Refuse(*this, NoRequest());
    // The polling thread starts the pipeline once it has no more calls to submit.
    start_.pipeline.Submit(*this, static_cast<int64_t>(request_.Length()));
  }

  void OnCancel() override { start_.pipeline.Cancel(*this); }

  void OnDone() override {
    // Nobody has learnt of these, so they need not wait for their lease to lapse.
    if (!handles_.empty() && start_.stream.cancelled()) {
      for (const std::string& handle : handles_) start_.resources.store.Release(handle);
    }
    delete this;
  }

  absl::StatusOr<PlannedCall> Decode() override {
    CallRequest request = NewRequest(method);
    const google::protobuf::Descriptor& type = *request.message->GetDescriptor();
    RETURN_IF_ERROR(ParseWithin(
        memory, static_cast<int64_t>(request_.Length()), /*least_bytes=*/0,
        [&] { return ParseCost(type, request_); },
        [&] {
          LiftLargeOperands(type);
          return Parse(request_, *request.message);
        }));
    return DecodeCall(std::move(request), start_.resources.store, *this);
  }

  // Puts them where a GPU reads them in place, which is still their only copy.
  void LiftLargeOperands(const google::protobuf::Descriptor& type) {
    const auto size = static_cast<int64_t>(request_.Length());
    if (size < kernels::kLeastPinnedBytes || !start_.resources.backend.info().has_own_memory()) {
      return;
    }
    std::optional<LiftedRequest> lifted;
    if (grpc::ProtoBufferReader reader(&request_); reader.status().ok()) {
      lifted = LiftArrays(type, reader, size, [this](int64_t bytes) {
        return caller.team->residents->in_transit().Allocate(bytes);
      });
    }
    if (!lifted) return;
    lifted_arrays = std::move(lifted->arrays);
    const grpc::Slice rest(lifted->rest);
    request_ = grpc::ByteBuffer(&rest, 1);
  }

  void Respond(absl::StatusOr<std::vector<Result>> results) override {
    request_.Clear();
    lifted_arrays.clear();
    if (!results.ok()) return Finish(results.status());
    WireWriter reply;
    EncodeReply(*this, *results, start_.resources.store, reply);
    for (Result& result : *results) {
      if (!result.handle.empty()) handles_.push_back(std::move(result.handle));
    }
    Reply(ToBytes(reply));
  }

  grpc::ByteBuffer request_;
  std::vector<std::string> handles_;
};

}  // namespace

Rpc* NewUnaryCall(const RpcStart& start) { return new UnaryCall(start); }

}  // namespace matlane::server
