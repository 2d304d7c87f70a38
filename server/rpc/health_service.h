#ifndef MATLANE_SERVER_RPC_HEALTH_SERVICE_H_
#define MATLANE_SERVER_RPC_HEALTH_SERVICE_H_

#include <mutex>
#include <unordered_set>

#include "server/rpc/raw_service.h"

namespace matlane::server {

// grpc.health.v1.Health, for the server and for the tensor service. gRPC's own would start the
// callback API's threads, which then take turns at reading our sockets: one more change of thread
// for every call. Thread-safe.
class HealthService final : public RawService {
 public:
  HealthService() : RawService("grpc.health.v1.Health", {"Check", "Watch"}) {}

  // For good.
  void StopServing();
  // Ends the watches, now and later, which a stopping server would otherwise wait for.
  void Drain();

 private:
  class Query;

  ServerStream::Reactor* Accept(int method, ServerStream& stream) override;

  std::mutex mutex_;
  // All guarded by mutex_, as is each query's state.
  std::unordered_set<Query*> queries_;
  bool serving_ = true;
  bool draining_ = false;
};

}  // namespace matlane::server

#endif  // MATLANE_SERVER_RPC_HEALTH_SERVICE_H_
