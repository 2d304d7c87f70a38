// Lanes without gRPC, and a client that may break the protocol's rules.

#ifndef MATLANE_TESTS_SUPPORT_RAW_LANE_H_
#define MATLANE_TESTS_SUPPORT_RAW_LANE_H_

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "server/call/methods.h"
#include "server/lane/lanes.h"

namespace matlane::server {

// As much of a server as lanes need.
struct LaneServer {
  LaneServer(std::unique_ptr<kernels::Backend> device, const Config& config)
      : backend(std::move(device)),
        resources(config, *backend, MethodNames(), [] { return 0; }),
        pipeline(resources, [] {}),
        lanes(resources, pipeline, config.max_lanes) {}

  v1::OpenLaneReply Offer(const std::string& token = "");

  const std::unique_ptr<kernels::Backend> backend;
  Resources resources;
  Pipeline pipeline;
  Lanes lanes;
};

// A frame's bytes.
std::string Framed(LaneFrame::Kind kind, std::string_view body);

class RawLane {
 public:
  struct Frame {
    LaneFrame::Kind kind;
    std::string body;
  };

  // Connects, and sends the offer's secret.
  explicit RawLane(const v1::OpenLaneReply& offer);

  // Whether the server answered with the offer's proof.
  bool open() const { return open_; }

  // False if the lane has ended.
  bool Send(std::string_view bytes);
  // Maps any memory that comes with it. Nothing once the lane has ended.
  std::optional<Frame> Receive();
  void CloseWriting();
  void Close() { socket_ = Descriptor(); }

  // Asks for operand memory, and says whether it came.
  bool AskForMemory(int64_t bytes);
  // Both pass over heartbeats.
  std::optional<v1::CallOutcome> Outcome();
  std::optional<v1::CallOutcome> Call(const v1::ExecuteCall& call);

  // The latest of each.
  Buffer operands;
  Buffer results;
  Descriptor operand_file;

 private:
  Descriptor socket_;
  bool open_ = false;
};

}  // namespace matlane::server

#endif  // MATLANE_TESTS_SUPPORT_RAW_LANE_H_
