// The C++ servers that Matlane is compared with: gRPC's echo through either API, and plain TCP.

#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server_builder.h>

#include <iostream>

#include "absl/synchronization/mutex.h"
#include "base/allocator.h"
#include "bench/service/tcp.h"
#include "peer.grpc.pb.h"

namespace matlane::bench {
namespace {

void Echo(const Payload& request, Payload& reply) {
  reply.set_value(request.value().data(), request.value().size() / 2);
}

class SyncEcho final : public Peer::Service {
  grpc::Status Call(grpc::ServerContext*, const Payload* request, Payload* reply) override {
    Echo(*request, *reply);
    return grpc::Status::OK;
  }
};

class CallbackEcho final : public Peer::CallbackService {
  grpc::ServerUnaryReactor* Call(grpc::CallbackServerContext* context, const Payload* request,
                                 Payload* reply) override {
    Echo(*request, *reply);
    grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
    reactor->Finish(grpc::Status::OK);
    return reactor;
  }
};

void Announce(int port) { std::cerr << "listening on 127.0.0.1:" << port << "\n"; }

template <typename Service>
absl::Status ServeGrpc() {
  Service service;
  int port = 0;
  grpc::ServerBuilder builder;
  builder.AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port);
  builder.RegisterService(&service);
  const std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
  if (server == nullptr) return absl::UnavailableError("cannot listen");
  Announce(port);
  server->Wait();
  return absl::OkStatus();
}

absl::Status Serve(const std::string& kind) {
  if (kind == "sync") return ServeGrpc<SyncEcho>();
  if (kind == "callback") return ServeGrpc<CallbackEcho>();
  if (kind == "tcp") return ServeTcp(Announce);
  return absl::InvalidArgumentError("usage: matlane-bench-peer sync|callback|tcp");
}

}  // namespace
}  // namespace matlane::bench

int main(int argc, char** argv) {
  // As in Matlane's server.
  matlane::PoolFreedMemory();
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  const absl::Status status = matlane::bench::Serve(argc == 2 ? argv[1] : "");
  if (!status.ok()) std::cerr << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
