// A lane's frames on a non-blocking socket.

#ifndef MATLANE_SERVER_LANE_FRAMES_H_
#define MATLANE_SERVER_LANE_FRAMES_H_

#include <cstdint>
#include <span>
#include <vector>

#include "base/descriptor.h"
#include "matlane/buffer.h"
#include "proto/lane.h"

namespace matlane::server {

enum class Progress { kComplete, kWouldBlock, kEnded };

// Reads on into `bytes`, of which `filled` are there already. Any descriptor that the client sends
// is closed by the kernel.
Progress Fill(const Descriptor& socket, std::span<std::byte> bytes, size_t& filled);

// A frame on its way out.
class OutgoingFrame {
 public:
  // `file`, if valid, goes with it.
  OutgoingFrame(LaneFrame::Kind kind, std::vector<Buffer> pieces, Descriptor file);

  Progress Send(const Descriptor& socket);

  LaneFrame::Kind kind() const { return header_.kind; }

 private:
  LaneFrame header_;
  std::vector<Buffer> pieces_;
  Descriptor file_;
  // The header included.
  int64_t sent_ = 0;
};

}  // namespace matlane::server

#endif  // MATLANE_SERVER_LANE_FRAMES_H_
