#ifndef MATLANE_CLIENT_CPP_TRANSPORT_LANE_LANE_SOCKET_H_
#define MATLANE_CLIENT_CPP_TRANSPORT_LANE_LANE_SOCKET_H_

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "base/clock.h"
#include "base/descriptor.h"
#include "matlane/buffer.h"
#include "matlane/v1/service.pb.h"
#include "proto/lane.h"
#include "proto/wire_writer.h"

namespace matlane::internal {

// What is left to send of a frame. It shares the payload's large buffers.
class OutgoingFrame {
 public:
  OutgoingFrame(LaneFrame::Kind kind, const WireWriter& payload);

  bool sent() const { return next_ == pieces_.size(); }

 private:
  friend class LaneSocket;

  std::vector<Buffer> pieces_;
  size_t next_ = 0;
};

struct IncomingFrame {
  LaneFrame::Kind kind;
  // Valid until the socket's next Wait.
  Buffer payload;
  Descriptor descriptor;
};

absl::StatusOr<v1::ExecuteReply> ParseReply(const IncomingFrame& frame);

// The client's end of a lane's socket. Only Wait blocks. After any error it is of no more use:
//   ABORTED            the lane has ended, for a reason that gRPC may tell;
//   UNAVAILABLE        the server is silent;
//   DEADLINE_EXCEEDED  the caller's time is up;
//   INTERNAL           the server broke the protocol.
// The const methods are thread-safe.
class LaneSocket {
 public:
  // `name` is in the abstract namespace.
  static absl::StatusOr<LaneSocket> Connect(const std::string& name);

  // Sends the secret, and waits for as many bytes of proof.
  absl::Status Authenticate(const std::string& secret, const std::string& proof,
                            Clock::time_point deadline);

  // Sends as much as the socket takes now. False if it will take no more.
  bool Send(OutgoingFrame& frame) const;

  // Waits until something arrives, which it reads; or with `sending`, until there is room; or until
  // `wake` is readable. It may return sooner. NextFrame must have nothing left to give.
  absl::Status Wait(bool sending, Clock::time_point deadline, int wake = -1);
  // The next whole frame that has been read, other than a heartbeat.
  absl::StatusOr<std::optional<IncomingFrame>> NextFrame();

  // Sends a frame, and waits for its answer, which is of the same kind.
  absl::StatusOr<IncomingFrame> Exchange(LaneFrame::Kind kind, const WireWriter& payload,
                                         Clock::time_point deadline);

  // Ends the lane, which cancels its calls and ends a Wait.
  void Shutdown() const;
  bool HasEnded() const;
  // Whether a frame other than a heartbeat has ever come.
  bool has_answered() const { return has_answered_; }

 private:
  explicit LaneSocket(Descriptor socket) : socket_(std::move(socket)) {}

  absl::Status MakeRoom();
  absl::Status Read();

  Descriptor socket_;
  // The bytes from begin_ to end_ have been read, and not yet given out.
  Buffer inbox_;
  int64_t begin_ = 0;
  int64_t end_ = 0;
  // The size of the frame that has begun to arrive, if it is known.
  int64_t awaited_bytes_ = 0;
  // It belongs to the next frame that is given out.
  Descriptor received_;
  // How long it has waited since anything came.
  Clock::duration silence_ = {};
  bool has_answered_ = false;
};

}  // namespace matlane::internal

#endif  // MATLANE_CLIENT_CPP_TRANSPORT_LANE_LANE_SOCKET_H_
