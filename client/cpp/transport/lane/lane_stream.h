#ifndef MATLANE_CLIENT_CPP_TRANSPORT_LANE_LANE_STREAM_H_
#define MATLANE_CLIENT_CPP_TRANSPORT_LANE_LANE_STREAM_H_

#include <atomic>
#include <cstdint>
#include <limits>
#include <memory>

#include "base/executor.h"
#include "client/cpp/transport/lane/lane_pool.h"
#include "client/cpp/transport/transport.h"

namespace matlane::internal {

// Execute streams that borrow a lane, on which their tensors travel inline. One that gets no lane
// becomes a stream of `transport`. It must outlive its streams. Thread-safe.
class LaneStreams {
 public:
  LaneStreams(LanePool& pool, Transport& transport) : pool_(pool), transport_(transport) {}

  // As Transport::NewExecuteStream.
  std::unique_ptr<ExecuteStream> New(const Replica& replica, int64_t most_message_bytes,
                                     ExecuteStream::Listener& listener);

  // Leaves new streams to `transport` for a while. A full server ends a lane whose next message has
  // no room, whereas a gRPC stream keeps that room, and so has each call refused at once.
  void OnServerFull();

 private:
  class Stream;

  LanePool& pool_;
  Transport& transport_;
  std::atomic<Clock::time_point> lanes_from_ = Clock::time_point();
  // A stream has a thread for as long as it has a lane, so the pool's limit is theirs.
  Executor threads_{std::numeric_limits<int>::max()};
};

}  // namespace matlane::internal

#endif  // MATLANE_CLIENT_CPP_TRANSPORT_LANE_LANE_STREAM_H_
