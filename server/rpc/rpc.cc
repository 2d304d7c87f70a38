#include "server/rpc/rpc.h"

#include <algorithm>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "proto/grpc_bytes.h"
#include "proto/wire.h"
#include "tensor/status.h"

namespace matlane::server {
namespace {

// A header that is not valid is ignored, as W3C's Trace Context asks.
std::string TraceIdOf(std::string_view traceparent) {
  const std::vector<std::string> parts = absl::StrSplit(
      absl::string_view(traceparent.data(), traceparent.size()), absl::MaxSplits('-', 4));
  const auto is_hex = [&](size_t part, size_t digits) {
    return parts[part].size() == digits &&
           parts[part].find_first_not_of("0123456789abcdef") == std::string::npos;
  };
  const auto is_id = [&](size_t part, size_t digits) {
    return is_hex(part, digits) && parts[part] != std::string(digits, '0');
  };
  const bool valid = parts.size() >= 4 && is_hex(0, 2) && parts[0] != "ff" && is_id(1, 32) &&
                     is_id(2, 16) && is_hex(3, 2);
  return valid ? parts[1] : "";
}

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
  if (const std::string_view header = MetadataOf(start.stream.context(), kTraceParentKey);
      !header.empty()) {
    start.caller.trace_id = TraceIdOf(header);
  }
  ASSIGN_OR_RETURN(start.caller.team, start.resources.teams.Authenticate(
                                          MetadataOf(start.stream.context(), kAuthorizationKey)));
  if (const std::string_view size = MetadataOf(start.stream.context(), kRequestBytesKey);
      !size.empty()) {
    int64_t bytes = 0;
    if (!absl::SimpleAtoi({size.data(), size.size()}, &bytes) || bytes < 0) {
      return Invalid("the metadata ", kRequestBytesKey, " is not a number of bytes");
    }
    start.declared_bytes = bytes;
  }
  return start.resources.CheckMessageSize("the request is ", start.declared_bytes.value_or(0));
}

absl::Status ParseWithin(MemoryBudget::Reservation& memory, grpc::ByteBuffer& bytes,
                         google::protobuf::Message& message, int64_t least_bytes) {
  const auto size = static_cast<int64_t>(bytes.Length());
  ASSIGN_OR_RETURN(const int64_t objects,
                   size > kInlineBytes ? ParseCost(*message.GetDescriptor(), bytes) : 0);
  RETURN_IF_ERROR(
      memory.Resize(std::max(least_bytes, kCallOverheadBytes + kParsingCopies * size + objects)));
  absl::Status status = Parse(bytes, message);
  memory.ShrinkTo(std::max(least_bytes, kCallOverheadBytes + size + objects));
  return status;
}

absl::Status ParseSmall(grpc::ByteBuffer& bytes, google::protobuf::Message& message) {
  if (bytes.Length() <= kInlineBytes) return Parse(bytes, message);
  return Exhausted("the request is ", FormatBytes(bytes.Length()),
                   ", but one without tensors may take ", FormatBytes(kInlineBytes));
}

Rpc::Rpc(const RpcStart& start)
    : start_(start),
      stall_(start.resources.timers, [this] { start_.stream.context().TryCancel(); }) {}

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
