#include "client/cpp/transport/grpc/lease_hold.h"

#include <grpcpp/generic/generic_stub.h>

#include <future>

#include "proto/grpc_bytes.h"

namespace matlane::internal {
namespace {

class GrpcLeaseHold final : public LeaseHold {
 public:
  GrpcLeaseHold(Channels& channels, const Replica& replica)
      : channels_(channels), replica_(replica), channel_(channels.To(replica)) {
    channels.AddMetadata(context_, 0);
    const auto end = std::make_shared<std::promise<void>>();
    end_ = end->get_future();
    grpc::GenericStub(channel_).UnaryCall(&context_, PathOf("HoldLeases"), {}, &request_, &reply_,
                                          [end](const grpc::Status&) { end->set_value(); });
  }

  ~GrpcLeaseHold() override {
    context_.TryCancel();
    end_.wait();
  }

  bool ended() const override {
    return end_.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  }

  bool may_be_misrouted() const override { return channel_ != channels_.To(replica_); }

 private:
  Channels& channels_;
  const Replica replica_;
  const std::shared_ptr<grpc::Channel> channel_;
  grpc::ClientContext context_;
  const grpc::ByteBuffer request_ = ToBytes(v1::HoldLeasesRequest());
  grpc::ByteBuffer reply_;
  std::future<void> end_;
};

}  // namespace

std::unique_ptr<LeaseHold> NewGrpcLeaseHold(Channels& channels, const Replica& replica) {
  return std::make_unique<GrpcLeaseHold>(channels, replica);
}

}  // namespace matlane::internal
