#include "server/rpc/listener.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/security/server_credentials.h>
#include <openssl/err.h>
#include <openssl/ssl.h>

#include <algorithm>
#include <mutex>

#include "absl/strings/match.h"
#include "proto/wire.h"
#include "tensor/status.h"

namespace matlane::server {
namespace {

// What gRPC may buffer beyond the budget before it resets streams: the windows of unread calls.
constexpr int64_t kTransportSlack = 256 << 20;

constexpr unsigned kCertificateRefreshSeconds = 1;
constexpr int kMostPollers = 16;
constexpr int kLeastPingIntervalMs = 5000;

// gRPC would start with unusable files, and fail every handshake.
absl::Status CheckTlsFiles(const Config& config) {
  const std::unique_ptr<SSL_CTX, decltype(&SSL_CTX_free)> tls(SSL_CTX_new(TLS_server_method()),
                                                              SSL_CTX_free);
  // An encrypted key must fail, and not ask for its password.
  SSL_CTX_set_default_passwd_cb(tls.get(), [](char*, int, int, void*) { return 0; });
  const auto refuse = [](const auto&... reason) {
    ERR_clear_error();
    return Invalid(reason...);
  };
  if (SSL_CTX_use_certificate_chain_file(tls.get(), config.tls_cert.c_str()) != 1) {
    return refuse("--tls-cert ", config.tls_cert, " is not a readable PEM certificate");
  }
  if (SSL_CTX_use_PrivateKey_file(tls.get(), config.tls_key.c_str(), SSL_FILETYPE_PEM) != 1 ||
      SSL_CTX_check_private_key(tls.get()) != 1) {
    return refuse("--tls-key ", config.tls_key,
                  " is not a readable, unencrypted PEM key of that certificate");
  }
  if (!config.tls_client_ca.empty() &&
      SSL_CTX_load_verify_locations(tls.get(), config.tls_client_ca.c_str(), nullptr) != 1) {
    return refuse("--tls-client-ca ", config.tls_client_ca, " is not a readable PEM certificate");
  }
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<grpc::ServerCredentials>> CredentialsFor(const Config& config) {
  if (config.tls_cert.empty() && config.tls_key.empty() && config.tls_client_ca.empty()) {
    return grpc::InsecureServerCredentials();
  }
  if (config.tls_cert.empty() || config.tls_key.empty())
    return Invalid("TLS needs both --tls-cert and --tls-key");
  RETURN_IF_ERROR(CheckTlsFiles(config));
  grpc::experimental::TlsServerCredentialsOptions options(
      std::make_shared<grpc::experimental::FileWatcherCertificateProvider>(
          config.tls_key, config.tls_cert, config.tls_client_ca, kCertificateRefreshSeconds));
  options.watch_identity_key_cert_pairs();
  if (!config.tls_client_ca.empty()) {
    options.watch_root_certs();
    options.set_cert_request_type(GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  }
  return grpc::experimental::TlsServerCredentials(options);
}

// Must come before the first builder is made.
void EnableReflection() {
  static std::once_flag once;
  std::call_once(once, grpc::reflection::InitProtoReflectionServerBuilderPlugin);
}

}  // namespace

absl::Status Listener::Start(grpc::ServerBuilder& builder, const std::string& address,
                             std::shared_ptr<grpc::ServerCredentials> credentials,
                             std::vector<RawService*> services, int threads,
                             const std::function<void()>& after_burst) {
  services.push_back(&health_);
  for (RawService* service : services) builder.RegisterService(service);
  for (int i = 0; i < threads; ++i) queues_.push_back(builder.AddCompletionQueue());
  int port = 0;
  builder.AddListeningPort(address, std::move(credentials), &port);
  // With probing on, gRPC widens the windows of calls we have not admitted, and buffers them.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  // gRPC would inflate a message whole before checking its size.
  for (const auto algorithm : {GRPC_COMPRESS_DEFLATE, GRPC_COMPRESS_GZIP}) {
    builder.SetCompressionAlgorithmSupportStatus(algorithm, false);
  }
  // Otherwise a second server on the same port would silently take half the connections.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  server_ = builder.BuildAndStart();
  if (server_ == nullptr) {
    return absl::UnavailableError(absl::StrCat("cannot listen on ", address,
                                               ": the address is in use or is not this machine's"));
  }
  address_ = address;
  if (absl::EndsWith(address, ":0")) address_.replace(address.size() - 1, 1, absl::StrCat(port));
  const std::shared_ptr<std::promise<void>> presence(new std::promise<void>,
                                                     [](std::promise<void>* deserted) {
                                                       deserted->set_value();
                                                       delete deserted;
                                                     });
  deserted_ = presence->get_future();
  for (const auto& queue : queues_) {
    for (RawService* service : services) service->ServeOn(*queue, presence);
    pollers_.emplace_back(Poll, std::ref(*queue), after_burst);
  }
  return absl::OkStatus();
}

void Listener::Stop(Clock::duration patience) {
  health_.Drain();
  if (server_ != nullptr) server_->Shutdown(std::chrono::system_clock::now() + patience);
  // Shutdown waits only for connections. A call whose client has gone may still be at work.
  if (deserted_.valid()) deserted_.get();
  for (const auto& queue : queues_) queue->Shutdown();
  pollers_.clear();
  server_.reset();
  queues_.clear();
}

absl::Status Listener::Serve(const Resources& resources, RawService& service,
                             const std::function<void()>& after_burst) {
  const Config& config = resources.config;
  ASSIGN_OR_RETURN(auto credentials, CredentialsFor(config));
  EnableReflection();
  grpc::ServerBuilder builder;

  builder.SetMaxReceiveMessageSize(static_cast<int>(resources.max_message_size));
  builder.SetResourceQuota(
      grpc::ResourceQuota().Resize(SatAdd(config.memory_limit, kTransportSlack)));
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_FRAME_SIZE, kFrameBytes);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS,
                             kLeastPingIntervalMs);
  if (config.max_connection_age > Clock::duration::zero()) {
    builder.AddChannelArgument(
        GRPC_ARG_MAX_CONNECTION_AGE_MS,
        static_cast<int>(config.max_connection_age / std::chrono::milliseconds(1)));
  }
  // The other cores are for computing.
  const int threads = std::clamp(AvailableCores() / 2, 1, kMostPollers);
  return Start(builder, config.listen, std::move(credentials), {&service}, threads, after_burst);
}

absl::Status Listener::ServeHealthAlone(const std::string& address) {
  EnableReflection();
  grpc::ServerBuilder builder;
  builder.SetMaxReceiveMessageSize(kInlineBytes);
  return Start(builder, address, grpc::InsecureServerCredentials(), {}, /*threads=*/1, [] {});
}

}  // namespace matlane::server
