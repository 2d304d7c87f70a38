#ifndef MATLANE_SERVER_RPC_LISTENER_H_
#define MATLANE_SERVER_RPC_LISTENER_H_

#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <functional>
#include <future>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "server/resources.h"
#include "server/rpc/health_service.h"

namespace matlane::server {

// A gRPC server, set up as Matlane needs it, and the threads that poll for it. It serves the
// standard health and reflection services, which need no token.
class Listener {
 public:
  ~Listener() { Stop(Clock::duration::zero()); }

  // One of these two, once. `after_burst` is as for Poll.
  absl::Status Serve(const Resources& resources, RawService& service,
                     const std::function<void()>& after_burst);
  // For probes that cannot speak TLS.
  absl::Status ServeHealthAlone(const std::string& address);

  // Takes no more RPCs, cancels those that are not done in time, and waits until all are.
  void Stop(Clock::duration patience);

  HealthService& health() { return health_; }
  // With the port that was picked.
  const std::string& address() const { return address_; }

 private:
  absl::Status Start(grpc::ServerBuilder& builder, const std::string& address,
                     std::shared_ptr<grpc::ServerCredentials> credentials,
                     std::vector<RawService*> services, int threads,
                     const std::function<void()>& after_burst);

  HealthService health_;
  std::string address_;
  std::vector<std::unique_ptr<grpc::ServerCompletionQueue>> queues_;
  std::unique_ptr<grpc::Server> server_;
  std::vector<std::jthread> pollers_;
  // Ready once every RPC is gone.
  std::future<void> deserted_;
};

}  // namespace matlane::server

#endif  // MATLANE_SERVER_RPC_LISTENER_H_
