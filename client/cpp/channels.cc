#include "client/cpp/channels.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/impl/codegen/client_unary_call.h>
#include <grpcpp/impl/rpc_method.h>
#include <grpcpp/security/credentials.h>

#include <algorithm>
#include <fstream>
#include <sstream>

#include "absl/strings/ascii.h"
#include "absl/strings/cord.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "proto/grpc_bytes.h"
#include "proto/wire.h"
#include "tensor/status.h"

namespace matlane {
namespace {

constexpr char kRetryAfterPayload[] = "matlane/retry-after-seconds";

}  // namespace

std::optional<std::chrono::nanoseconds> RetryAfter(const absl::Status& status) {
  const auto payload = status.GetPayload(kRetryAfterPayload);
  double seconds = 0;
  if (!payload || !absl::SimpleAtod(std::string(*payload), &seconds)) return std::nullopt;
  return std::chrono::round<std::chrono::nanoseconds>(std::chrono::duration<double>(seconds));
}

namespace internal {
namespace {

absl::StatusOr<std::string> ReadPem(const char* option, const std::string& path) {
  if (path.empty()) return "";
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  if (absl::StrContains(text.str(), "-----BEGIN ")) return text.str();
  return Invalid(option, " ", path, " is not a readable PEM file");
}

absl::StatusOr<std::shared_ptr<grpc::ChannelCredentials>> CredentialsFor(const ConnectOptions& o) {
  if (o.tls_cert.empty() != o.tls_key.empty()) return Invalid("tls_cert and tls_key go together");
  if (!o.tls && o.tls_ca.empty() && o.tls_cert.empty() && o.tls_server_name.empty()) {
    return grpc::InsecureChannelCredentials();
  }
  grpc::SslCredentialsOptions pem;
  ASSIGN_OR_RETURN(pem.pem_root_certs, ReadPem("tls_ca", o.tls_ca));
  ASSIGN_OR_RETURN(pem.pem_cert_chain, ReadPem("tls_cert", o.tls_cert));
  ASSIGN_OR_RETURN(pem.pem_private_key, ReadPem("tls_key", o.tls_key));
  return grpc::SslCredentials(pem);
}

// gRPC aborts on metadata with any other character.
bool IsHeaderText(const std::string& text) {
  return std::all_of(text.begin(), text.end(), absl::ascii_isgraph);
}

bool IsAddressList(const std::string& address) {
  return absl::StartsWith(address, "ipv4:") || absl::StartsWith(address, "ipv6:");
}

}  // namespace

absl::StatusOr<std::unique_ptr<Channels>> Channels::Create(const std::string& address,
                                                           const ConnectOptions& options) {
  if (!IsHeaderText(options.token))
    return Invalid("the token has a space, or a character that is not printable ASCII");
  ASSIGN_OR_RETURN(auto credentials, CredentialsFor(options));
  return std::unique_ptr<Channels>(new Channels(address, options, std::move(credentials)));
}

Channels::Channels(std::string address, const ConnectOptions& options,
                   std::shared_ptr<grpc::ChannelCredentials> credentials)
    : address_(std::move(address)),
      authorization_(options.token.empty() ? "" : "Bearer " + options.token),
      server_name_(options.tls_server_name),
      credentials_(std::move(credentials)),
      balanced_(NewChannel("")) {}

std::shared_ptr<grpc::Channel> Channels::NewChannel(const Replica& replica) const {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  arguments.SetLoadBalancingPolicyName("round_robin");
  // Otherwise a new client would inherit an older one's wait before reconnecting.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  arguments.SetInt(GRPC_ARG_DNS_MIN_TIME_BETWEEN_RESOLUTIONS_MS, 1000);
  // Finds a replica whose machine has vanished.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 20'000);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  // We replay calls ourselves, large ones and streams included.
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_FRAME_SIZE, kFrameBytes);
  std::string name = server_name_;
  // A replica's certificate has the name that led to it.
  if (name.empty() && !replica.empty() && !IsAddressList(address_))
    name = address_.substr(address_.rfind('/') + 1);
  if (!name.empty()) arguments.SetSslTargetNameOverride(name);
  return grpc::CreateCustomChannel(replica.empty() ? address_ : replica, credentials_, arguments);
}

std::shared_ptr<grpc::Channel> Channels::To(const Replica& replica) {
  if (replica.empty() || !several_) return balanced_;
  const std::lock_guard lock(mutex_);
  std::shared_ptr<grpc::Channel>& channel = pinned_[replica];
  if (channel == nullptr) channel = NewChannel(replica);
  return channel;
}

void Channels::AddMetadata(grpc::ClientContext& context, int64_t request_bytes) const {
  context.AddMetadata(kRequestBytesKey, absl::StrCat(request_bytes));
  if (!authorization_.empty()) context.AddMetadata(kAuthorizationKey, authorization_);
}

Replica Channels::AnsweredBy(const grpc::ClientContext& context) {
  Replica replica = context.peer();
  // Without a connection, gRPC gives the target instead.
  if (absl::StrContains(replica, ",") ||
      !(IsAddressList(replica) || absl::StartsWith(replica, "unix")))
    return "";
  if (several_) return replica;
  const std::lock_guard lock(mutex_);
  if (first_seen_.empty()) first_seen_ = replica;
  if (replica != first_seen_) several_ = true;
  return replica;
}

absl::Status Channels::StatusOf(const grpc::ClientContext& context,
                                const grpc::Status& status) const {
  absl::Status error = FromGrpc(status);
  if (absl::IsUnavailable(error) || absl::IsCancelled(error) || absl::IsUnknown(error)) {
    return absl::UnavailableError(absl::StrCat(address_, ": ", error.message()));
  }
  if (!absl::IsResourceExhausted(error)) return error;
  const auto hint = context.GetServerTrailingMetadata().find(kRetryAfterKey);
  double milliseconds = 0;
  const bool hinted = hint != context.GetServerTrailingMetadata().end() &&
                      absl::SimpleAtod({hint->second.data(), hint->second.size()}, &milliseconds);
  return WithRetryAfter(error, hinted ? milliseconds / 1000 : 0);
}

Rpc::Rpc(Channels& channels, Effort& effort, const std::string& method, Replica wanted,
         int64_t request_bytes)
    : channel(channels.To(wanted)),
      path(PathOf(method)),
      channels_(channels),
      effort_(effort),
      wanted_(std::move(wanted)) {
  channels.AddMetadata(context, request_bytes);
  const std::string& traceparent = effort.options.traceparent;
  if (!traceparent.empty() && IsHeaderText(traceparent))
    context.AddMetadata(kTraceParentKey, traceparent);
  if (effort.deadline != kNever) {
    context.set_deadline(std::chrono::system_clock::now() + (effort.deadline - Clock::now()));
  }
  effort.SetInterrupt([this] { context.TryCancel(); });
}

absl::Status Rpc::Unary(const grpc::ByteBuffer& request, google::protobuf::Message& reply) {
  // As a generated stub does. The calling thread polls, which spares the reply a change of thread.
  const grpc::internal::RpcMethod method(path.c_str(), grpc::internal::RpcMethod::NORMAL_RPC);
  grpc::ByteBuffer bytes;
  RETURN_IF_ERROR(Conclude(
      grpc::internal::BlockingUnaryCall(channel.get(), method, &context, request, &bytes)));
  return ParseReply(bytes, reply);
}

absl::Status Rpc::Conclude(const grpc::Status& status) {
  if (!status.ok() && effort_.cancelled()) return absl::CancelledError("the call was cancelled");
  absl::Status outcome = channels_.StatusOf(context, status);
  if (absl::IsUnavailable(outcome)) return outcome;
  answered_by = channels_.AnsweredBy(context);
  const bool astray = !wanted_.empty() && !answered_by.empty() && answered_by != wanted_ &&
                      channels_.IsBalanced(*channel) && channels_.several_replicas();
  return astray ? absl::AbortedError("another replica answered") : outcome;
}

absl::Status Rpc::ParseReply(grpc::ByteBuffer& bytes, google::protobuf::Message& reply) const {
  if (Parse(bytes, reply).ok()) return absl::OkStatus();
  return absl::InternalError(
      absl::StrCat(channels_.address(), " sent no valid ", reply.GetTypeName()));
}

std::string PathOf(const std::string& method) {
  return absl::StrCat("/", kServiceName, "/", method);
}

absl::Status WithRetryAfter(absl::Status status, double seconds) {
  if (seconds > 0) status.SetPayload(kRetryAfterPayload, absl::Cord(absl::StrCat(seconds)));
  return status;
}

}  // namespace internal
}  // namespace matlane
