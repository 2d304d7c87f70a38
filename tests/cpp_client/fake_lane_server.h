#ifndef MATLANE_TESTS_CPP_CLIENT_FAKE_LANE_SERVER_H_
#define MATLANE_TESTS_CPP_CLIENT_FAKE_LANE_SERVER_H_

#include <atomic>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <thread>

#include "base/descriptor.h"
#include "matlane/v1/service.pb.h"
#include "proto/lane.h"
#include "tests/cpp_client/fake_service.h"

namespace matlane {

// The server's end of a lane, on which a test may say anything.
class FakeLane {
 public:
  explicit FakeLane(Descriptor socket) : socket_(std::move(socket)) {}

  // Fewer bytes if the client closes first.
  std::string Read(size_t size) const;
  // The next frame's payload, or nothing if the client closes first.
  std::optional<std::string> ReadFrame() const;
  // The first call in the next frame.
  v1::ExecuteCall ReadCall() const;

  void Write(const std::string& bytes, std::span<const int> descriptors = {}) const;
  void WriteFrame(LaneFrame::Kind kind, const std::string& payload = "",
                  std::span<const int> descriptors = {}) const;
  void WriteOutcome(const v1::CallOutcome& outcome, std::span<const int> descriptors = {}) const;

 private:
  Descriptor socket_;
};

// Offers lanes on loopback, and plays a script on the first that a client takes. Over gRPC, every
// operator gives the scalar kOverGrpc.
class FakeLaneServer {
 public:
  static constexpr float kOverGrpc = 7;

  // The script starts after the proof, and the lane closes when it returns. `spoil` changes what
  // OpenLane answers.
  explicit FakeLaneServer(std::function<void(const FakeLane&)> script,
                          const std::function<void(v1::OpenLaneReply&)>& spoil = nullptr);
  // Waits for the script.
  ~FakeLaneServer();

  const std::string& address() const { return service_->address(); }
  int offers() const { return offers_; }

  // A call's success, with one float32 scalar.
  static v1::CallOutcome Giving(float value, uint64_t id);

 private:
  absl::StatusOr<std::string> Answer(const std::string& method, const std::string& bytes);

  v1::OpenLaneReply offer_;
  std::atomic<int> offers_ = 0;
  Descriptor listener_;
  std::jthread thread_;
  std::optional<FakeService> service_;
};

}  // namespace matlane

#endif  // MATLANE_TESTS_CPP_CLIENT_FAKE_LANE_SERVER_H_
