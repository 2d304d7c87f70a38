#include "client/cpp/open_hold.h"

#include <grpcpp/generic/generic_stub.h>

#include "matlane/v1/service.pb.h"
#include "proto/grpc_bytes.h"

namespace matlane::internal {

OpenHold::OpenHold(Channels& channels, const Replica& replica)
    : channel(channels.To(replica)), request_(ToBytes(v1::HoldLeasesRequest())) {
  channels.AddMetadata(context_, 0);
  const auto end = std::make_shared<std::promise<void>>();
  end_ = end->get_future();
  grpc::GenericStub(channel).UnaryCall(&context_, PathOf("HoldLeases"), {}, &request_, &reply_,
                                       [end](const grpc::Status&) { end->set_value(); });
}

OpenHold::~OpenHold() {
  context_.TryCancel();
  end_.wait();
}

bool OpenHold::ended() const {
  return end_.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

}  // namespace matlane::internal
