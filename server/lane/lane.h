#ifndef MATLANE_SERVER_LANE_LANE_H_
#define MATLANE_SERVER_LANE_LANE_H_

#include <cstdint>
#include <deque>
#include <memory>

#include "base/descriptor.h"
#include "base/mutex.h"
#include "server/call/execute_session.h"
#include "server/lane/frames.h"
#include "server/lane/poller.h"

namespace matlane::server {

// What OpenLane has allowed a caller.
struct LaneTerms {
  Resources& resources;
  Pipeline& pipeline;
  LanePoller& poller;
  LanePoller::Id id;
  Caller caller;
  std::shared_ptr<const Grant> grant;
  int64_t most_shared_bytes;
};

// An ExecuteSession over a Unix socket, with shared memory for its tensors.
class Lane final : public ExecuteSession, public LanePoller::Member, public OpenRpc {
 public:
  // Takes the offer's place in the poller, which already watches the socket for input.
  static void Open(const LaneTerms& terms, Descriptor socket);

  Lane(const LaneTerms& terms, Descriptor socket);

 private:
  void OnReady(uint32_t events) override;
  bool DoChores(bool stopping) override;
  void Drain() override;
  void Disconnect() override;

  void Abort(const absl::Status& /*reason*/) override { Disconnect(); }
  int peer_port() const override { return 0; }

  void StartRead() override;
  void StartWrite(const WireWriter& reply) override;
  void End(const absl::Status& status) override;
  absl::Status ParseMessage(MemoryBudget::Reservation& memory, int64_t least_bytes,
                            v1::ExecuteRequest& request) override;
  void StartPipeline() override;

  std::shared_ptr<Lane> self() { return std::static_pointer_cast<Lane>(shared_from_this()); }

  void OnHangUp() ABSL_LOCKS_EXCLUDED(mutex_);
  void Read() ABSL_LOCKS_EXCLUDED(mutex_);
  absl::Status MakeRoomForBody();
  void StopReading(const absl::Status& status) ABSL_LOCKS_EXCLUDED(mutex_);
  void OnFrame() ABSL_LOCKS_EXCLUDED(mutex_);
  void Send(OutgoingFrame frame) ABSL_LOCKS_EXCLUDED(mutex_);
  void Flush() ABSL_LOCKS_EXCLUDED(mutex_);
  void Watch(bool input, bool output) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const LaneTerms terms_;
  const Descriptor socket_;
  const Clock::time_point expires_;

  // The frame being read. They are the poller's, but `body_` is the session's while it parses.
  LaneFrame header_;
  size_t header_filled_ = 0;
  Buffer body_;
  size_t body_filled_ = 0;

  Mutex mutex_;
  bool wants_frame_ ABSL_GUARDED_BY(mutex_) = false;
  bool making_memory_ ABSL_GUARDED_BY(mutex_) = false;
  std::deque<OutgoingFrame> outgoing_ ABSL_GUARDED_BY(mutex_);
  // Input stays watched while it is not wanted, until some comes. That saves two system calls a
  // call.
  bool watching_input_ ABSL_GUARDED_BY(mutex_) = true;
  bool watching_output_ ABSL_GUARDED_BY(mutex_) = false;
  // When a frame last arrived or left, and when the one that is leaving began to.
  Clock::time_point last_frame_ ABSL_GUARDED_BY(mutex_) = Clock::now();
  Clock::time_point writing_since_ ABSL_GUARDED_BY(mutex_);
  bool hung_up_ ABSL_GUARDED_BY(mutex_) = false;
  bool ended_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace matlane::server

#endif  // MATLANE_SERVER_LANE_LANE_H_
