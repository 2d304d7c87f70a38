#include "server/rpc/health_service.h"

#include <google/protobuf/wrappers.pb.h>

#include <optional>

#include "proto/grpc_bytes.h"
#include "proto/wire.h"
#include "server/rpc/rpc.h"

namespace matlane::server {
namespace {

// These have the same encoding as HealthCheckRequest and HealthCheckResponse.
using Request = google::protobuf::StringValue;
using Response = google::protobuf::Int32Value;

enum ServingStatus { kServing = 1, kNotServing = 2, kServiceUnknown = 3 };

grpc::ByteBuffer ResponseWith(ServingStatus status) {
  Response response;
  response.set_value(status);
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

  // Does what is due. With the service's lock held.
  void Advance() {
    if (busy_) return;
    const ServingStatus status = !known_            ? kServiceUnknown
                                 : health_.serving_ ? kServing
                                                    : kNotServing;
    busy_ = true;
    if (!refusal_.ok()) return stream_.Finish(ToGrpc(refusal_));
    if (!watch_ && !known_) return stream_.Finish({grpc::NOT_FOUND, "there is no such service"});
    if (!watch_) return stream_.WriteAndFinish(ResponseWith(status));
    if (std::exchange(told_, status) != status) return stream_.StartWrite(ResponseWith(status));
    if (health_.draining_) return stream_.Finish({grpc::UNAVAILABLE, "the server is stopping"});
    busy_ = false;
  }

 private:
  void OnReadDone(bool ok) override {
    Request request;
    const absl::Status parsed = ok ? ParseSmall(request_, request) : CancelledError();
    const std::lock_guard lock(health_.mutex_);
    refusal_.Update(parsed);
    known_ = request.value().empty() || request.value() == kServiceName;
    busy_ = false;
    health_.queries_.insert(this);
    Advance();
  }

  void OnWriteDone(bool ok) override {
    const std::lock_guard lock(health_.mutex_);
    if (!ok) refusal_ = CancelledError();
    busy_ = false;
    Advance();
  }

  void OnCancel() override {
    const std::lock_guard lock(health_.mutex_);
    refusal_ = CancelledError();
    Advance();
  }

  void OnDone() override {
    const std::lock_guard lock(health_.mutex_);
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

void HealthService::StopServing() {
  const std::lock_guard lock(mutex_);
  serving_ = false;
  for (Query* query : queries_) query->Advance();
}

void HealthService::Drain() {
  const std::lock_guard lock(mutex_);
  draining_ = true;
  for (Query* query : queries_) query->Advance();
}

}  // namespace matlane::server
