#include "client/cli/health.h"

#include <google/protobuf/wrappers.pb.h>

#include "base/status.h"
#include "client/cpp/transport/grpc/blocking_call.h"
#include "client/cpp/transport/grpc/channels.h"
#include "proto/grpc_bytes.h"
#include "proto/wire.h"

namespace matlane::cli {
namespace {

// The messages of grpc.health.v1 have one field each, so these are the same on the wire.
using HealthCheckRequest = google::protobuf::StringValue;
using HealthCheckResponse = google::protobuf::Int32Value;
constexpr int kServing = 1;

}  // namespace

absl::Status CheckHealth(const Session& session) {
  ASSIGN_OR_RETURN(const auto settings,
                   internal::ResolveSettings(session.address, session.connect));
  ASSIGN_OR_RETURN(const auto channels, internal::Channels::Create(settings));
  HealthCheckRequest question;
  question.set_value(kServiceName);
  const grpc::ByteBuffer request = ToBytes(question);
  grpc::ByteBuffer reply;
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() +
                       session.call.timeout.value_or(session.connect.timeout));
  const absl::Status status = FromGrpc(internal::BlockingCall(
      channels->To(""), "/grpc.health.v1.Health/Check", context, request, reply));
  // A server names the service only once it has started.
  if (!absl::IsNotFound(status)) RETURN_IF_ERROR(WithContext(channels->address(), status));
  HealthCheckResponse answer;
  if (status.ok() && Parse(reply, answer).ok() && answer.value() == kServing)
    return absl::OkStatus();
  return absl::UnavailableError(channels->address() + " is not serving");
}

}  // namespace matlane::cli
