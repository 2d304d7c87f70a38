#include "server/rpc/rpc.h"

#include <grpc/grpc.h>
#include <grpc/support/alloc.h>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "base/status.h"
#include "proto/grpc_bytes.h"
#include "proto/wire.h"
#include "server/call/parse_within.h"

namespace matlane::server {
namespace {

// Has a reference of its own, so that it may be used while the RPC ends.
class GrpcCall final : public OpenRpc {
 public:
  explicit GrpcCall(grpc_call* call) : call_(call) { grpc_call_ref(call_); }
  ~GrpcCall() override { grpc_call_unref(call_); }

  // Unlike a finish, this waits behind no write that the client has left unread.
  void Abort(const absl::Status& reason) override {
    grpc_call_cancel_with_status(call_, static_cast<grpc_status_code>(reason.code()),
                                 std::string(reason.message()).c_str(), nullptr);
  }

  int peer_port() const override {
    const std::unique_ptr<char, decltype(&gpr_free)> peer(grpc_call_get_peer(call_), gpr_free);
    const absl::string_view name = peer.get();
    int port = 0;
    const bool has_port =
        absl::StartsWith(name, "ipv") && absl::SimpleAtoi(name.substr(name.rfind(':') + 1), &port);
    return has_port ? port : 0;
  }

 private:
  grpc_call* const call_;
};

class Refusal final : public Rpc {
 public:
  Refusal(const RpcStart& start, const absl::Status& reason) : Rpc(start) {
    Record(reason);
    Finish(reason);
  }
};

}  // namespace

std::string_view MetadataOf(const grpc::ServerContext& context, const char* key) {
  const auto found = context.client_metadata().find(key);
  if (found == context.client_metadata().end()) return {};
  return {found->second.data(), found->second.size()};
}

absl::Status ReadMetadata(RpcStart& start) {
  start.caller.trace_id = TraceIdOf(MetadataOf(start.stream.context(), kTraceParentKey));
  ASSIGN_OR_RETURN(start.grant, start.resources.teams.Authenticate(
                                    MetadataOf(start.stream.context(), kAuthorizationKey)));
  start.caller.team = start.grant->team;
  if (const std::string_view size = MetadataOf(start.stream.context(), kRequestBytesKey);
      !size.empty()) {
    int64_t bytes = 0;
    if (!absl::SimpleAtoi({size.data(), size.size()}, &bytes) || bytes < 0) {
      return Invalid("the metadata ", kRequestBytesKey, " is not a number of bytes");
    }
    start.declared_bytes = bytes;
  }
  if (const std::string_view id = MetadataOf(start.stream.context(), kClientIdKey);
      !id.empty() && !absl::SimpleAtoi({id.data(), id.size()}, &start.caller.client_id)) {
    return Invalid("the metadata ", kClientIdKey, " is not a 64-bit number");
  }
  return start.resources.CheckMessageSize("the request is ", start.declared_bytes.value_or(0));
}

absl::Status ParseWithin(MemoryBudget::Reservation& memory, grpc::ByteBuffer& bytes,
                         google::protobuf::Message& message, int64_t least_bytes) {
  return ParseWithin(
      memory, static_cast<int64_t>(bytes.Length()), least_bytes,
      [&] { return ParseCost(*message.GetDescriptor(), bytes); },
      [&] { return Parse(bytes, message); });
}

absl::Status ParseSmall(grpc::ByteBuffer& bytes, google::protobuf::Message& message) {
  if (bytes.Length() <= kInlineBytes) return Parse(bytes, message);
  return Exhausted("the request is ", FormatBytes(bytes.Length()),
                   ", but one without tensors may take ", FormatBytes(kInlineBytes));
}

Rpc::Rpc(const RpcStart& start)
    : start_(start),
      stall_(start.resources.timers, [this] { start_.stream.context().TryCancel(); }) {
  if (start.grant == nullptr) return;
  open_ = std::make_shared<GrpcCall>(start.stream.context().c_call());
  start.resources.teams.Enter(open_, start.grant);
}

Rpc::~Rpc() { start_.resources.teams.Leave(open_); }

void Rpc::Reply(const grpc::ByteBuffer& message) {
  AwaitClient();
  start_.stream.WriteAndFinish(message);
}

void Rpc::Finish(const absl::Status& status) {
  if (status.ok()) return start_.stream.Finish(grpc::Status::OK);
  start_.stream.context().AddTrailingMetadata(kRequestIdKey, FormatRequestId(start_.request_id));
  if (const std::optional<Clock::duration> wait = start_.pipeline.RetryAfter(status)) {
    start_.stream.context().AddTrailingMetadata(kRetryAfterKey,
                                                absl::StrCat(*wait / std::chrono::milliseconds(1)));
  }
  start_.stream.Finish(ToGrpc(status));
}

void Rpc::Record(const absl::Status& status) const {
  start_.resources.Record(start_.method, start_.caller, start_.request_id, "", status);
}

absl::Status Rpc::NoRequest() const {
  return start_.stream.cancelled()
             ? absl::CancelledError("the call ended before its request arrived")
             : Invalid("no request arrived within the limit on a message");
}

Rpc* NewRefusal(const RpcStart& start, const absl::Status& reason) {
  return new Refusal(start, reason);
}

}  // namespace matlane::server
