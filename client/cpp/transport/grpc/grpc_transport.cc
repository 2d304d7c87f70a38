#include "client/cpp/transport/grpc/grpc_transport.h"

#include <utility>

#include "base/status.h"
#include "client/cpp/transport/grpc/channels.h"
#include "client/cpp/transport/grpc/execute_stream.h"
#include "client/cpp/transport/grpc/lease_hold.h"
#include "client/cpp/transport/grpc/transfers.h"
#include "proto/grpc_bytes.h"

namespace matlane::internal {
namespace {

class GrpcTransport final : public Transport {
 public:
  explicit GrpcTransport(std::unique_ptr<Channels> channels) : channels_(std::move(channels)) {}

  bool several_replicas() const override { return channels_->several_replicas(); }

  absl::Status Call(CallContext& context, const std::string& method, Replica& replica,
                    const WireWriter& request, google::protobuf::Message& reply) override {
    Rpc rpc(*channels_, context, method, replica, request.size());
    absl::Status status = rpc.Unary(ToBytes(request), reply);
    replica = rpc.answered_by;
    return status;
  }

  absl::StatusOr<Uploaded> Upload(CallContext& context, const Replica& replica,
                                  const Tensor& tensor, const UploadOptions& options) override {
    return internal::Upload(*channels_, context, replica, tensor, options, server_is_near_);
  }

  absl::StatusOr<Tensor> Download(CallContext& context, const Replica& replica,
                                  const v1::DownloadRequest& request) override {
    return internal::Download(*channels_, context, replica, request);
  }

  std::unique_ptr<ExecuteStream> NewExecuteStream(const Replica& replica,
                                                  int64_t most_message_bytes,
                                                  ExecuteStream::Listener& listener) override {
    return NewGrpcExecuteStream(*channels_, replica, most_message_bytes, listener);
  }

  std::unique_ptr<LeaseHold> HoldLeases(const Replica& replica) override {
    return NewGrpcLeaseHold(*channels_, replica);
  }

 private:
  const std::unique_ptr<Channels> channels_;
  std::atomic<bool> server_is_near_ = false;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Transport>> NewGrpcTransport(Settings settings) {
  ASSIGN_OR_RETURN(std::unique_ptr<Channels> channels, Channels::Create(std::move(settings)));
  return std::make_unique<GrpcTransport>(std::move(channels));
}

}  // namespace matlane::internal
