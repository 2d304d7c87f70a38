#include "client/cpp/transport/grpc/lease_hold.h"

#include <future>
#include <optional>

#include "client/cpp/transport/grpc/blocking_call.h"
#include "proto/grpc_bytes.h"

namespace matlane::internal {
namespace {

// Nothing waits on this call once it is sent. A thread that did, as those of gRPC's callback API
// do, would poll the connection and take over the reads of blocking calls, which slows a download
// by a third.
class GrpcLeaseHold final : public LeaseHold {
 public:
  GrpcLeaseHold(Channels& channels, const Replica& replica)
      : channels_(channels), replica_(replica), channel_(channels.To(replica)) {
    channels.AddMetadata(context_, 0);
    sent_ = std::async(std::launch::async, [this] {
      stream_.emplace(channel_, PathOf("HoldLeases"), context_);
      if (stream_->Write(ToBytes(v1::HoldLeasesRequest()))) stream_->WritesDone();
      stream_->StartFinish();
    });
  }

  ~GrpcLeaseHold() override {
    context_.TryCancel();
    sent_.wait();
    stream_->AwaitFinish();
  }

  bool HasEnded() override {
    return sent_.wait_for(std::chrono::seconds(0)) == std::future_status::ready &&
           stream_->PollFinish();
  }

  bool may_be_misrouted() const override { return channel_ != channels_.To(replica_); }

 private:
  Channels& channels_;
  const Replica replica_;
  const std::shared_ptr<grpc::Channel> channel_;
  grpc::ClientContext context_;
  // Only the sending thread may use it until `sent_` is ready.
  std::optional<BlockingStream> stream_;
  std::future<void> sent_;
};

}  // namespace

std::unique_ptr<LeaseHold> NewGrpcLeaseHold(Channels& channels, const Replica& replica) {
  return std::make_unique<GrpcLeaseHold>(channels, replica);
}

}  // namespace matlane::internal
