#include "server/server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/impl/service_type.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <latch>
#include <mutex>

#include "absl/strings/match.h"
#include "kernels/check/self_check.h"
#include "proto/wire.h"
#include "server/pipeline.h"
#include "server/rpc/operator_table.h"
#include "server/rpc/tensor_service.h"
#include "tensor/status.h"

namespace matlane::server {
namespace {

constexpr std::chrono::seconds kDrainTime(10);

// What gRPC may buffer beyond the budget before it resets streams: the windows of unread calls.
constexpr int64_t kTransportSlack = 256 << 20;

std::vector<std::string> OperatorNames() {
  std::vector<std::string> names;
  for (const Operator& op : Operators()) names.emplace_back(op.name);
  return names;
}

v1::GetInfoReply Describe(const Config& config, const kernels::DeviceInfo& device,
                          const Pipeline& pipeline) {
  const Levels levels = pipeline.levels();
  v1::GetInfoReply info;
  info.set_version(MATLANE_VERSION);
  info.set_backend(device.backend);
  info.set_device(device.description);
  info.set_streams(device.streams);
  for (const Operator& op : Operators()) info.add_operators(op.name);
  info.set_max_rank(kMaxRank);
  info.set_max_message_bytes(pipeline.max_message_size());
  info.set_max_batch(config.batching.max_jobs);
  info.set_memory_limit_bytes(levels.memory_limit);
  info.set_memory_in_use_bytes(levels.memory_in_use);
  info.set_device_memory_limit_bytes(levels.device_memory_limit);
  info.set_device_memory_in_use_bytes(levels.device_memory_in_use);
  return info;
}

std::unique_ptr<grpc::Server> Listen(const Config& config, const Pipeline& pipeline,
                                     grpc::Service& service, int& port) {
  static std::once_flag standard_services;
  std::call_once(standard_services, [] {
    grpc::EnableDefaultHealthCheckService(true);
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  });
  grpc::ServerBuilder builder;
  builder.AddListeningPort(config.listen, grpc::InsecureServerCredentials(), &port);
  builder.RegisterService(&service);
  builder.SetMaxReceiveMessageSize(static_cast<int>(pipeline.max_message_size()));
  // With probing on, gRPC widens the windows of calls we have not admitted, and buffers them.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  // gRPC would inflate a message whole before checking its size.
  for (const auto algorithm : {GRPC_COMPRESS_DEFLATE, GRPC_COMPRESS_GZIP}) {
    builder.SetCompressionAlgorithmSupportStatus(algorithm, false);
  }
  // Otherwise a second server on the same port would silently take half the connections.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.SetResourceQuota(
      grpc::ResourceQuota().Resize(SatAdd(config.memory_limit, kTransportSlack)));
  return builder.BuildAndStart();
}

}  // namespace

// Destroyed from the bottom up.
struct Server::State {
  std::unique_ptr<kernels::Backend> backend;
  // Opens once `grpc` is set. A call can arrive before that.
  std::latch started{1};
  std::unique_ptr<Pipeline> pipeline;
  std::unique_ptr<grpc::Service> service;
  std::unique_ptr<grpc::Server> grpc;
  std::string address;
  int metrics_port = 0;
};

absl::StatusOr<std::unique_ptr<Server>> Server::Start(const Config& config,
                                                      std::unique_ptr<kernels::Backend> backend,
                                                      std::function<void()> on_device_failure) {
  RETURN_IF_ERROR(WithContext("the device failed its self-check", kernels::SelfCheck(*backend)));
  auto state = std::make_unique<State>();
  State& s = *state;
  s.backend = std::move(backend);
  s.pipeline = std::make_unique<Pipeline>(
      config, OperatorNames(), *s.backend, [&s, notify = std::move(on_device_failure)] {
        s.started.wait();
        s.grpc->GetHealthCheckService()->SetServingStatus(false);
        notify();
      });
  if (config.metrics_listen != "off") {
    ASSIGN_OR_RETURN(s.metrics_port, s.pipeline->metrics().Serve(config.metrics_listen));
  }
  s.service = NewTensorService(
      *s.pipeline, [&s, config] { return Describe(config, s.backend->info(), *s.pipeline); });

  int port = 0;
  s.grpc = Listen(config, *s.pipeline, *s.service, port);
  if (s.grpc == nullptr) {
    return absl::UnavailableError(absl::StrCat("cannot listen on ", config.listen,
                                               ": the address is in use or is not this machine's"));
  }
  s.grpc->GetHealthCheckService()->SetServingStatus(kServiceName, true);
  s.started.count_down();
  s.address = config.listen;
  if (absl::EndsWith(s.address, ":0"))
    s.address.replace(s.address.size() - 1, 1, absl::StrCat(port));
  return std::unique_ptr<Server>(new Server(std::move(state)));
}

Server::Server(std::unique_ptr<State> state) : state_(std::move(state)) {}

Server::~Server() {
  state_->grpc->GetHealthCheckService()->Shutdown();
  state_->grpc->Shutdown(std::chrono::system_clock::now() + kDrainTime);
}

const std::string& Server::address() const { return state_->address; }

int Server::metrics_port() const { return state_->metrics_port; }

absl::Status Server::device_health() const { return state_->backend->health(); }

}  // namespace matlane::server
