#ifndef MATLANE_SERVER_RPC_HEALTH_SERVICE_H_
#define MATLANE_SERVER_RPC_HEALTH_SERVICE_H_

#include <unordered_set>

#include "base/mutex.h"
#include "server/rpc/raw_service.h"

namespace matlane::server {

inline constexpr char kInferenceServiceName[] = "inference.GRPCInferenceService";

// grpc.health.v1.Health, for the server and for each of its own services. gRPC's own would start
// the callback API's threads, which then take turns at reading our sockets: one more change of
// thread for every call. Thread-safe.
class HealthService final : public RawService {
 public:
  HealthService() : RawService("grpc.health.v1.Health", {"Check", "Watch"}) {}

  struct Condition {
    bool healthy;
    bool serving;
  };
  Condition condition();

  // It is SERVING while it is healthy and has not stopped.
  void SetHealthy(bool healthy);
  // For good.
  void StopServing();
  // Ends the watches, now and later, which a stopping server would otherwise wait for.
  void Drain();

 private:
  class Query;

  ServerStream::Reactor* Accept(int method, ServerStream& stream) override;
  void AdvanceAll() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // Also guards each query's state.
  Mutex mutex_;
  std::unordered_set<Query*> queries_ ABSL_GUARDED_BY(mutex_);
  bool healthy_ ABSL_GUARDED_BY(mutex_) = true;
  bool stopped_ ABSL_GUARDED_BY(mutex_) = false;
  bool draining_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace matlane::server

#endif  // MATLANE_SERVER_RPC_HEALTH_SERVICE_H_
