#include "server/rpc/listener.h"

#include <grpcpp/alarm.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/security/server_credentials.h>

#include <atomic>
#include <climits>
#include <thread>

#include "base/status.h"
#include "proto/wire.h"

namespace matlane::server {
namespace {

// What gRPC may buffer beyond the budget before it resets streams: the windows of unread calls.
constexpr int64_t kTransportSlack = 256 << 20;

// On a Unix socket the acceptor cannot tell which connection a call is on.
constexpr std::chrono::minutes kUnixIdleTimeout(1);

int Milliseconds(Clock::duration duration) {
  return static_cast<int>(duration / std::chrono::milliseconds(1));
}

}  // namespace

struct Listener::Poller {
  std::unique_ptr<grpc::ServerCompletionQueue> queue;
  // The watchdog's event, which shows that the thread still polls.
  std::atomic<bool> probe_pending = false;
  Event on_probe = [this](bool) { probe_pending = false; };
  grpc::Alarm probe;
  std::jthread thread;
};

Listener::Listener(std::string name) : acceptor_(std::move(name)) {}

Listener::~Listener() { Stop(Clock::duration::zero()); }

absl::Status Listener::Start(grpc::ServerBuilder& builder,
                             std::shared_ptr<grpc::ServerCredentials> credentials,
                             std::vector<RawService*> services, int threads,
                             const std::function<void()>& after_burst,
                             Acceptor::Protocol protocol) {
  services.push_back(&health_);
  std::vector<std::string> names = {kReflectionV1, kReflectionV1Alpha};
  for (const RawService* service : services) names.push_back(service->name());
  for (const char* version : {kReflectionV1, kReflectionV1Alpha}) {
    services.push_back(&reflection_.emplace_back(version, names));
  }
  for (RawService* service : services) builder.RegisterService(service);
  const MutexLock lock(mutex_);
  for (int i = 0; i < threads; ++i) {
    pollers_.emplace_back(std::make_unique<Poller>())->queue = builder.AddCompletionQueue();
  }
  const std::shared_ptr<grpc::experimental::ExternalConnectionAcceptor> transport =
      builder.experimental().AddExternalConnectionAcceptor(
          grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD,
          std::move(credentials));
  builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, Milliseconds(kHandshakeTimeout));
  if (acceptor_.port() == 0) {
    builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_IDLE_MS, Milliseconds(kUnixIdleTimeout));
  }
  // Clients may ping as often as they like. The server never does, since a paused client, which
  // keeps its tensors, would not answer.
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, INT_MAX);
  // With probing on, gRPC widens the windows of calls we have not admitted, and buffers them.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  // gRPC would inflate a message whole before checking its size.
  for (const auto algorithm : {GRPC_COMPRESS_DEFLATE, GRPC_COMPRESS_GZIP}) {
    builder.SetCompressionAlgorithmSupportStatus(algorithm, false);
  }
  server_ = builder.BuildAndStart();
  if (server_ == nullptr) return absl::InternalError("gRPC could not start");
  const std::shared_ptr<std::promise<void>> presence(new std::promise<void>,
                                                     [](std::promise<void>* deserted) {
                                                       deserted->set_value();
                                                       delete deserted;
                                                     });
  deserted_ = presence->get_future();
  for (const auto& poller : pollers_) {
    for (RawService* service : services) service->ServeOn(*poller->queue, presence);
    poller->thread = std::jthread(Poll, std::ref(*poller->queue), after_burst);
  }
  protocol.serve = [transport](int listener, Descriptor connection) {
    grpc::experimental::ExternalConnectionAcceptor::NewConnectionParameters parameters;
    parameters.listener_fd = listener;
    parameters.fd = connection.Release();
    transport->HandleNewConnection(&parameters);
  };
  acceptor_.Start(std::move(protocol));
  return absl::OkStatus();
}

void Listener::Stop(Clock::duration patience) {
  acceptor_.Close();
  health_.Drain();
  if (server_ != nullptr) server_->Shutdown(std::chrono::system_clock::now() + patience);
  // Shutdown waits only for connections. A call whose client has gone may still be at work.
  if (deserted_.valid()) deserted_.get();
  MutexLock lock(mutex_);
  const auto pollers = std::exchange(pollers_, {});
  lock.unlock();
  for (const auto& poller : pollers) {
    poller->queue->Shutdown();
    poller->thread = {};
  }
  server_.reset();
}

bool Listener::PollersAdvanced() {
  const MutexLock lock(mutex_);
  bool all = true;
  for (const auto& poller : pollers_) {
    if (poller->probe_pending.exchange(true)) {
      all = false;
    } else {
      poller->probe.Set(poller->queue.get(), gpr_now(GPR_CLOCK_MONOTONIC), &poller->on_probe);
    }
  }
  return all;
}

absl::Status Listener::Serve(const Resources& resources, std::vector<RawService*> services,
                             std::shared_ptr<grpc::ServerCredentials> credentials,
                             const std::function<void()>& after_burst) {
  const Config& config = resources.config;
  grpc::ServerBuilder builder;
  builder.SetMaxReceiveMessageSize(static_cast<int>(resources.max_message_size));
  builder.SetResourceQuota(
      grpc::ResourceQuota().Resize(SatAdd(config.memory_limit, kTransportSlack)));
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_FRAME_SIZE, kFrameBytes);
  if (config.max_connection_age > Clock::duration::zero()) {
    builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_AGE_MS,
                               Milliseconds(config.max_connection_age));
  }
  return Start(builder, std::move(credentials), std::move(services), PollingThreads(), after_burst,
               {.busy_peers = [&resources] { return resources.teams.PeerPorts(); }});
}

absl::Status Listener::ServeHealthAlone() {
  grpc::ServerBuilder builder;
  builder.SetMaxReceiveMessageSize(kInlineBytes);
  return Start(builder, grpc::InsecureServerCredentials(), {}, /*threads=*/1, [] {}, {});
}

}  // namespace matlane::server
