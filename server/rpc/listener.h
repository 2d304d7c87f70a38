#ifndef MATLANE_SERVER_RPC_LISTENER_H_
#define MATLANE_SERVER_RPC_LISTENER_H_

#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <deque>
#include <functional>
#include <future>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/mutex.h"
#include "server/access/acceptor.h"
#include "server/call/resources.h"
#include "server/rpc/health_service.h"
#include "server/rpc/reflection_service.h"

namespace matlane::server {

// A gRPC server, set up as Matlane needs it, and the threads that poll for it. It serves the
// standard health and reflection services, which need no token.
class Listener {
 public:
  // `name` is its acceptor's.
  explicit Listener(std::string name);
  ~Listener();

  // Comes first. See Acceptor.
  absl::Status Open(const std::string& address, int max_connections) {
    return acceptor_.Open(address, max_connections);
  }
  // Then one of these two, once. `after_burst` is as for Poll.
  absl::Status Serve(const Resources& resources, std::vector<RawService*> services,
                     std::shared_ptr<grpc::ServerCredentials> credentials,
                     const std::function<void()>& after_burst);
  // For probes that cannot speak TLS.
  absl::Status ServeHealthAlone();

  // Takes no more RPCs, cancels those that are not done in time, and waits until all are.
  void Stop(Clock::duration patience);

  // For the watchdog: whether every polling thread has run an event since the last call.
  bool PollersAdvanced();

  HealthService& health() { return health_; }
  Acceptor& acceptor() { return acceptor_; }

 private:
  struct Poller;

  absl::Status Start(grpc::ServerBuilder& builder,
                     std::shared_ptr<grpc::ServerCredentials> credentials,
                     std::vector<RawService*> services, int threads,
                     const std::function<void()>& after_burst, Acceptor::Protocol protocol);

  HealthService health_;
  std::deque<ReflectionService> reflection_;
  std::unique_ptr<grpc::Server> server_;
  Acceptor acceptor_;
  // Ready once every RPC is gone.
  std::future<void> deserted_;
  Mutex mutex_;
  std::vector<std::unique_ptr<Poller>> pollers_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace matlane::server

#endif  // MATLANE_SERVER_RPC_LISTENER_H_
