#ifndef MATLANE_SERVER_LANE_LANES_H_
#define MATLANE_SERVER_LANE_LANES_H_

#include <atomic>
#include <cstdint>
#include <deque>
#include <memory>
#include <string>
#include <thread>

#include "base/mutex.h"
#include "matlane/v1/service.pb.h"
#include "server/call/pipeline.h"
#include "server/lane/poller.h"

namespace matlane::server {

// A server's same-host lanes. docs/lane.md describes them. Thread-safe.
class Lanes {
 public:
  // `limit` counts the offers too. With 0 there are none, and no threads.
  Lanes(Resources& resources, Pipeline& pipeline, int limit);
  ~Lanes() { Stop(Clock::now()); }

  // GetInfoReply.lane_host.
  const std::string& host() const { return host_; }

  v1::OpenLaneReply Offer(const Caller& caller, std::shared_ptr<const Grant> grant);

  // Offers no more. Each lane answers the calls that it has read, and ends.
  void Drain();
  // Drains, cancels the calls that are not done by the deadline, and waits until all are.
  void Stop(Clock::time_point deadline);

  PortLevels levels() const;
  // For the watchdog.
  bool Advanced();

 private:
  void ForEach(absl::FunctionRef<void(LanePoller::Member&)> visit);
  void DoChores(bool stopping);

  Resources& resources_;
  Pipeline& pipeline_;
  const int limit_;
  const std::string host_;
  std::deque<LanePoller> pollers_;
  std::atomic<int64_t> count_ = 0;
  std::atomic<int64_t> refused_ = 0;
  Mutex mutex_;
  LanePoller::Id next_id_ ABSL_GUARDED_BY(mutex_) = 0;
  bool draining_ ABSL_GUARDED_BY(mutex_) = false;
  std::jthread chores_;
};

}  // namespace matlane::server

#endif  // MATLANE_SERVER_LANE_LANES_H_
