#ifndef MATLANE_CLIENT_CPP_TRANSPORT_LANE_LANE_POOL_H_
#define MATLANE_CLIENT_CPP_TRANSPORT_LANE_LANE_POOL_H_

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "base/executor.h"
#include "base/mutex.h"
#include "client/cpp/transport/lane/lane.h"
#include "client/cpp/transport/transport.h"

namespace matlane::internal {

// A client's lanes, and which replica gets the next call. Thread-safe.
//
// Calls on lanes leave gRPC nothing to find replicas with. So while there are calls, a thread asks
// the address now and then who is there. Calls that may go to any replica take lanes to each in
// turn if all are on this machine, and are otherwise left to gRPC.
class LanePool {
 public:
  // `first` is a replica on this machine, whose GetInfoReply.lane_host is `host`.
  LanePool(Transport& transport, std::string address, std::string host, const Replica& first);
  // Every lane must have been given back.
  ~LanePool();

  // Makes one attempt at a blocking call, as Transport::Call does. ABORTED, with `replica`
  // unchanged, if it should go over gRPC instead.
  absl::Status Call(const LaneCall& call, CallContext& context, Replica& replica);

  // An idle lane no older than `oldest`, or a new one. ABORTED if gRPC should be used instead, and
  // UNAVAILABLE if that would be of no use.
  absl::StatusOr<std::unique_ptr<Lane>> Take(CallContext& context, const Replica& wanted,
                                             Clock::duration oldest = Clock::duration::max());
  // With no `fault`, the lane must have no call unanswered.
  void GiveBack(std::unique_ptr<Lane> lane, const absl::Status& fault);

 private:
  struct IdleLane {
    std::unique_ptr<Lane> lane;
    Clock::time_point since;
  };
  struct Known {
    bool offers_lanes = false;
    // The number of the last probe that it answered.
    int64_t heard_at = 0;
    // The most recently used is last.
    std::deque<IdleLane> idle;
    Clock::duration backoff = {};
    Clock::time_point open_from = {};
  };
  using Replicas = std::map<Replica, Known>;

  Replicas::iterator Choose(const Replica& wanted) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::StatusOr<std::unique_ptr<Lane>> Open(CallContext& context, const Replica& replica);
  // A lane that was lent, or was to be opened, is gone.
  void OnLost(const Replica& replica, const absl::Status& fault);
  void ProbeIfDue() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Probe();

  Transport& transport_;
  const std::string address_;
  const std::string host_;
  const size_t most_lanes_;

  Mutex mutex_;
  Replicas replicas_ ABSL_GUARDED_BY(mutex_);
  size_t lent_ ABSL_GUARDED_BY(mutex_) = 0;
  size_t turn_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t probes_ ABSL_GUARDED_BY(mutex_) = 0;
  Clock::duration probe_interval_ ABSL_GUARDED_BY(mutex_);
  // Never, while a probe is under way.
  Clock::time_point probe_at_ ABSL_GUARDED_BY(mutex_);

  const CallOptions probe_options_;
  CallContext probe_context_{probe_options_};
  Executor prober_{1};
};

}  // namespace matlane::internal

#endif  // MATLANE_CLIENT_CPP_TRANSPORT_LANE_LANE_POOL_H_
