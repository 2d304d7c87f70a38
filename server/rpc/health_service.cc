#include "server/rpc/health_service.h"

#include <optional>

#include "grpc/health/v1/health.pb.h"
#include "proto/grpc_bytes.h"
#include "proto/wire.h"
#include "server/rpc/rpc.h"

namespace matlane::server {
namespace {

using Request = grpc::health::v1::HealthCheckRequest;
using Response = grpc::health::v1::HealthCheckResponse;
using ServingStatus = Response::ServingStatus;

grpc::ByteBuffer ResponseWith(ServingStatus status) {
  Response response;
  response.set_status(status);
  return ToBytes(response);
}

}  // namespace

// A Check or a Watch. It deletes itself.
class HealthService::Query final : public ServerStream::Reactor {
 public:
  Query(HealthService& health, ServerStream& stream, bool watch)
      : health_(health), stream_(stream), watch_(watch) {
    stream_.StartRead(request_);
  }

  // Does what is due.
  void Advance() ABSL_EXCLUSIVE_LOCKS_REQUIRED(health_.mutex_) {
    if (busy_) return;
    const ServingStatus status = !known_                                 ? Response::SERVICE_UNKNOWN
                                 : health_.healthy_ && !health_.stopped_ ? Response::SERVING
                                                                         : Response::NOT_SERVING;
    busy_ = true;
    if (!refusal_.ok()) return stream_.Finish(ToGrpc(refusal_));
    if (!watch_ && !known_) return stream_.Finish({grpc::NOT_FOUND, "there is no such service"});
    if (!watch_) return stream_.WriteAndFinish(ResponseWith(status));
    if (std::exchange(told_, status) != status) return stream_.StartWrite(ResponseWith(status));
    if (health_.draining_) return stream_.Finish({grpc::UNAVAILABLE, "the server is stopping"});
    busy_ = false;
  }

 private:
  friend class HealthService;

  void OnReadDone(bool ok) override {
    Request request;
    const absl::Status parsed = ok ? ParseSmall(request_, request) : CancelledError();
    const MutexLock lock(health_.mutex_);
    refusal_.Update(parsed);
    known_ = request.service().empty() || request.service() == kServiceName ||
             request.service() == kInferenceServiceName;
    busy_ = false;
    health_.queries_.insert(this);
    Advance();
  }

  void OnWriteDone(bool ok) override {
    const MutexLock lock(health_.mutex_);
    if (!ok) refusal_ = CancelledError();
    busy_ = false;
    Advance();
  }

  void OnCancel() override {
    const MutexLock lock(health_.mutex_);
    refusal_ = CancelledError();
    Advance();
  }

  void OnDone() override {
    const MutexLock lock(health_.mutex_);
    health_.queries_.erase(this);
    delete this;
  }

  HealthService& health_;
  ServerStream& stream_;
  const bool watch_;
  grpc::ByteBuffer request_;
  // Reading, writing or finished.
  bool busy_ = true;
  bool known_ = false;
  absl::Status refusal_;
  std::optional<ServingStatus> told_;
};

ServerStream::Reactor* HealthService::Accept(int method, ServerStream& stream) {
  return new Query(*this, stream, /*watch=*/method == 1);
}

void HealthService::AdvanceAll() {
  for (Query* query : queries_) {
    query->health_.mutex_.AssumeHeld();
    query->Advance();
  }
}

HealthService::Condition HealthService::condition() {
  const MutexLock lock(mutex_);
  return {.healthy = healthy_, .serving = healthy_ && !stopped_};
}

void HealthService::SetHealthy(bool healthy) {
  const MutexLock lock(mutex_);
  if (std::exchange(healthy_, healthy) != healthy) AdvanceAll();
}

void HealthService::StopServing() {
  const MutexLock lock(mutex_);
  stopped_ = true;
  AdvanceAll();
}

void HealthService::Drain() {
  const MutexLock lock(mutex_);
  draining_ = true;
  AdvanceAll();
}

}  // namespace matlane::server
