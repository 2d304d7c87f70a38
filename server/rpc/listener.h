// gRPC servers, set up as Matlane needs them.

#ifndef MATLANE_SERVER_RPC_LISTENER_H_
#define MATLANE_SERVER_RPC_LISTENER_H_

#include <grpcpp/server.h>

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "server/resources.h"

namespace matlane::server {

struct Listener {
  std::unique_ptr<grpc::Server> server;
  // With the port that was picked.
  std::string address;
};

// Both serve the standard health and reflection services, which need no token.
absl::StatusOr<Listener> Listen(const Resources& resources, grpc::Service& service);
// For probes that cannot speak TLS.
absl::StatusOr<Listener> ListenForHealthChecks(const std::string& address);

}  // namespace matlane::server

#endif  // MATLANE_SERVER_RPC_LISTENER_H_
