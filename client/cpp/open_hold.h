#ifndef MATLANE_CLIENT_CPP_OPEN_HOLD_H_
#define MATLANE_CLIENT_CPP_OPEN_HOLD_H_

#include <future>
#include <memory>

#include "client/cpp/channels.h"

namespace matlane::internal {

// A call of HoldLeases, by which a replica tells a paused client from one that has gone.
class OpenHold {
 public:
  OpenHold(Channels& channels, const Replica& replica);
  // Cancels it, and waits for gRPC to let go.
  ~OpenHold();

  bool ended() const;

  const std::shared_ptr<grpc::Channel> channel;

 private:
  grpc::ClientContext context_;
  const grpc::ByteBuffer request_;
  grpc::ByteBuffer reply_;
  std::future<void> end_;
};

}  // namespace matlane::internal

#endif  // MATLANE_CLIENT_CPP_OPEN_HOLD_H_
