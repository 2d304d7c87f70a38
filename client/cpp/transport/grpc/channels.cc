#include "client/cpp/transport/grpc/channels.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include <algorithm>
#include <fstream>
#include <random>
#include <sstream>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "base/status.h"
#include "client/cpp/retry_after.h"
#include "client/cpp/transport/grpc/blocking_call.h"
#include "proto/grpc_bytes.h"
#include "proto/wire.h"

namespace matlane::internal {
namespace {

constexpr int kPingAfterMs = 5000;
// With no call under way, gRPC may look for the answer only every 5 s.
constexpr int kPingTimeoutMs = 6000;

absl::StatusOr<std::string> ReadPem(const char* option, const std::string& path) {
  if (path.empty()) return "";
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  if (absl::StrContains(text.str(), "-----BEGIN ")) return text.str();
  return Invalid(option, " ", path, " is not a readable PEM file");
}

absl::StatusOr<std::shared_ptr<grpc::ChannelCredentials>> CredentialsFor(const ConnectOptions& o) {
  if (!o.tls) return grpc::InsecureChannelCredentials();
  grpc::SslCredentialsOptions pem;
  ASSIGN_OR_RETURN(pem.pem_root_certs, ReadPem("tls_ca", o.tls_ca));
  ASSIGN_OR_RETURN(pem.pem_cert_chain, ReadPem("tls_cert", o.tls_cert));
  ASSIGN_OR_RETURN(pem.pem_private_key, ReadPem("tls_key", o.tls_key));
  return grpc::SslCredentials(pem);
}

std::string NewClientId() {
  std::random_device random;
  return absl::StrCat(std::uniform_int_distribution<uint64_t>(1)(random));
}

bool IsAddressList(const std::string& address) {
  return absl::StartsWith(address, "ipv4:") || absl::StartsWith(address, "ipv6:");
}

}  // namespace

absl::StatusOr<std::unique_ptr<Channels>> Channels::Create(Settings settings) {
  ASSIGN_OR_RETURN(auto credentials, CredentialsFor(settings.options));
  return std::unique_ptr<Channels>(new Channels(std::move(settings), std::move(credentials)));
}

Channels::Channels(Settings settings, std::shared_ptr<grpc::ChannelCredentials> credentials)
    : settings_(std::move(settings)),
      authorization_(settings_.options.token.empty() ? "" : "Bearer " + settings_.options.token),
      client_id_(NewClientId()),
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
  // Despite its name, this is how long an attempt to connect may take.
  arguments.SetInt(
      GRPC_ARG_MIN_RECONNECT_BACKOFF_MS,
      static_cast<int>(1000 * std::clamp(Seconds(settings_.options.timeout), 1.0, 60.0)));
  // Pings find a silent replica, between calls too, so that the next calls pass it by.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, kPingAfterMs);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kPingTimeoutMs);
  // Later versions of gRPC time a ping by this instead.
  arguments.SetInt("grpc.http2.ping_timeout_ms", kPingTimeoutMs);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  // No proxy variable may divert a call. gRPC has two sets of them.
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetString("grpc.address_http_proxy_enabled_addresses", "");
  // We replay calls ourselves, large ones and streams included.
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_FRAME_SIZE, kFrameBytes);
  std::string name = settings_.options.tls_server_name;
  // A replica's certificate has the name that led to it.
  if (name.empty() && !replica.empty() && !IsAddressList(address()))
    name = address().substr(address().rfind('/') + 1);
  if (!name.empty()) arguments.SetSslTargetNameOverride(name);
  return grpc::CreateCustomChannel(replica.empty() ? address() : replica, credentials_, arguments);
}

std::shared_ptr<grpc::Channel> Channels::To(const Replica& replica) {
  if (replica.empty() || !several_) return balanced_;
  const MutexLock lock(mutex_);
  std::shared_ptr<grpc::Channel>& channel = pinned_[replica];
  if (channel == nullptr) channel = NewChannel(replica);
  return channel;
}

void Channels::AddMetadata(grpc::ClientContext& context, int64_t request_bytes) const {
  context.AddMetadata(kRequestBytesKey, absl::StrCat(request_bytes));
  context.AddMetadata(kClientIdKey, client_id_);
  if (!authorization_.empty()) context.AddMetadata(kAuthorizationKey, authorization_);
}

Replica Channels::AnsweredBy(const grpc::ClientContext& context) {
  Replica replica = context.peer();
  // Without a connection, gRPC gives the target instead.
  if (absl::StrContains(replica, ",") ||
      !(IsAddressList(replica) || absl::StartsWith(replica, "unix")))
    return "";
  if (several_) return replica;
  const MutexLock lock(mutex_);
  if (first_seen_.empty()) first_seen_ = replica;
  if (replica != first_seen_) several_ = true;
  return replica;
}

absl::Status Channels::StatusOf(const grpc::ClientContext& context,
                                const grpc::Status& status) const {
  absl::Status error = FromGrpc(status);
  if (absl::IsUnavailable(error) || absl::IsCancelled(error) || absl::IsUnknown(error)) {
    return absl::UnavailableError(absl::StrCat(address(), ": ", error.message()));
  }
  if (!absl::IsResourceExhausted(error)) return error;
  const auto hint = context.GetServerTrailingMetadata().find(kRetryAfterKey);
  double milliseconds = 0;
  const bool hinted = hint != context.GetServerTrailingMetadata().end() &&
                      absl::SimpleAtod({hint->second.data(), hint->second.size()}, &milliseconds);
  return WithRetryAfter(error, hinted ? milliseconds / 1000 : 0);
}

Rpc::Rpc(Channels& channels, CallContext& context, const std::string& method, Replica wanted,
         int64_t request_bytes)
    : channel(channels.To(wanted)),
      path(PathOf(method)),
      channels_(channels),
      context_(context),
      wanted_(std::move(wanted)) {
  channels.AddMetadata(grpc_context, request_bytes);
  if (context.traced()) grpc_context.AddMetadata(kTraceParentKey, context.options.traceparent);
  if (context.deadline != kNever) {
    grpc_context.set_deadline(std::chrono::system_clock::now() + (context.deadline - Clock::now()));
  }
  context.SetInterrupt([this] { grpc_context.TryCancel(); });
}

absl::Status Rpc::Unary(const grpc::ByteBuffer& request, google::protobuf::Message& reply) {
  grpc::ByteBuffer bytes;
  RETURN_IF_ERROR(Conclude(BlockingCall(channel, path, grpc_context, request, bytes)));
  return ParseReply(bytes, reply);
}

absl::Status Rpc::Conclude(const grpc::Status& status) {
  if (!status.ok() && context_.cancelled()) return absl::CancelledError("the call was cancelled");
  absl::Status outcome = channels_.StatusOf(grpc_context, status);
  if (absl::IsUnavailable(outcome)) return outcome;
  answered_by = channels_.AnsweredBy(grpc_context);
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

}  // namespace matlane::internal
