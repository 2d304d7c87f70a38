#include "client/cpp/transport/lane/lane_pool.h"

#include <sys/resource.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "base/status.h"

namespace matlane::internal {
namespace {

using namespace std::chrono_literals;

// Before asking again for a lane that could not be had.
constexpr Clock::duration kFirstBackoff = 100ms;
constexpr Clock::duration kLongestBackoff = 10s;

// A lane that has been idle for longer is closed. Nothing pings its server, which may have frozen.
constexpr Clock::duration kLongestIdle = 5s;

// Probes come quickly while they find new replicas.
constexpr Clock::duration kFirstProbeInterval = 2ms;
constexpr Clock::duration kLongestProbeInterval = 500ms;
// Replicas take turns to answer. One that misses so many of its turns has left the address.
constexpr int64_t kMostMissedTurns = 8;

// The rest of the process's descriptors are left to its own work.
size_t MostLanes() {
  rlimit descriptors = {};
  getrlimit(RLIMIT_NOFILE, &descriptors);
  return descriptors.rlim_cur / 16;
}

absl::Status NoLane() { return absl::AbortedError("there is no lane"); }

}  // namespace

LanePool::LanePool(Transport& transport, std::string address, std::string host,
                   const Replica& first)
    : transport_(transport),
      address_(std::move(address)),
      host_(std::move(host)),
      most_lanes_(MostLanes()),
      probe_interval_(kFirstProbeInterval),
      probe_at_(After(kFirstProbeInterval)) {
  replicas_[first].offers_lanes = true;
}

LanePool::~LanePool() { probe_context_.Cancel(); }

absl::Status LanePool::Call(const LaneCall& call, CallContext& context, Replica& replica) {
  ASSIGN_OR_RETURN(std::unique_ptr<Lane> lane, Take(context, replica));
  absl::Status fault;
  absl::Status status = lane->Call(call, context, fault);
  if (absl::IsNotFound(status) && replica.empty() && transport_.several_replicas())
    status = absl::AbortedError("a replica that has no lane yet may have the tensor");
  if (!absl::IsAborted(status)) replica = lane->replica;
  GiveBack(std::move(lane), fault);
  return absl::IsUnavailable(fault) || absl::IsInternal(fault) ? WithContext(address_, fault)
                                                               : status;
}

LanePool::Replicas::iterator LanePool::Choose(const Replica& wanted) {
  if (!wanted.empty()) return replicas_.find(wanted);
  const auto offers_lanes = [](const auto& replica) { return replica.second.offers_lanes; };
  if (replicas_.empty() || !std::ranges::all_of(replicas_, offers_lanes)) return replicas_.end();
  return std::next(replicas_.begin(), static_cast<ptrdiff_t>(turn_++ % replicas_.size()));
}

absl::StatusOr<std::unique_ptr<Lane>> LanePool::Take(CallContext& context, const Replica& wanted,
                                                     Clock::duration oldest) {
  // Unmapping is slow, so they are closed after the lock is released.
  std::vector<IdleLane> stale;
  MutexLock lock(mutex_);
  ProbeIfDue();
  const Clock::time_point now = Clock::now();
  size_t lanes = lent_;
  for (auto& [replica, known] : replicas_) {
    for (; !known.idle.empty() && now - known.idle.front().since > kLongestIdle;
         known.idle.pop_front()) {
      stale.push_back(std::move(known.idle.front()));
    }
    lanes += known.idle.size();
  }
  const auto chosen = Choose(wanted);
  if (chosen == replicas_.end() || !chosen->second.offers_lanes) return NoLane();
  Known& known = chosen->second;
  for (auto idle = known.idle.end(); idle != known.idle.begin();) {
    if (now - (--idle)->lane->opened_at > oldest) continue;
    IdleLane taken = std::move(*idle);
    idle = known.idle.erase(idle);
    if (!taken.lane->socket().HasEnded()) {
      ++lent_;
      return std::move(taken.lane);
    }
    stale.push_back(std::move(taken));
    --lanes;
  }
  if (now < known.open_from || lanes >= most_lanes_) return NoLane();
  const Replica replica = chosen->first;
  ++lent_;
  lock.unlock();

  absl::StatusOr<std::unique_ptr<Lane>> lane = Open(context, replica);
  if (lane.ok()) return lane;
  OnLost(replica, context.cancelled() ? absl::CancelledError() : lane.status());
  const bool another_may_answer = wanted.empty() && transport_.several_replicas();
  return absl::IsUnavailable(lane.status()) && !another_may_answer ? lane.status() : NoLane();
}

absl::StatusOr<std::unique_ptr<Lane>> LanePool::Open(CallContext& context, const Replica& replica) {
  v1::OpenLaneReply offer;
  Replica asked = replica;
  absl::Status status = transport_.Call(context, "OpenLane", asked, {}, offer);
  if (absl::IsAborted(status))
    status = transport_.Call(context, "OpenLane", asked = replica, {}, offer);
  RETURN_IF_ERROR(status);
  absl::StatusOr<std::unique_ptr<Lane>> lane = Lane::Connect(offer, replica, context);
  // The server has just answered, so a silent socket is not its own.
  if (absl::IsUnavailable(lane.status())) return NoLane();
  return lane;
}

void LanePool::GiveBack(std::unique_ptr<Lane> lane, const absl::Status& fault) {
  if (!fault.ok()) {
    // A lane that has served may end at any time, as of old age. That is no reason to wait.
    const bool served = absl::IsAborted(fault) && lane->socket().has_answered();
    return OnLost(lane->replica, served ? absl::OkStatus() : fault);
  }
  const MutexLock lock(mutex_);
  --lent_;
  const auto found = replicas_.find(lane->replica);
  if (found == replicas_.end()) return;
  Known& known = found->second;
  if (lane->opened_at > known.open_from) known.backoff = {};
  known.idle.push_back({std::move(lane), Clock::now()});
}

void LanePool::OnLost(const Replica& replica, const absl::Status& fault) {
  Replicas::node_type forgotten;
  const MutexLock lock(mutex_);
  --lent_;
  const auto found = replicas_.find(replica);
  if (found == replicas_.end() || fault.ok() || absl::IsCancelled(fault) ||
      absl::IsDeadlineExceeded(fault)) {
    return;
  }
  if (absl::IsUnavailable(fault)) {
    // Until it answers a probe.
    forgotten = replicas_.extract(found);
  } else if (Known& known = found->second; Clock::now() >= known.open_from) {
    known.backoff = std::clamp(2 * known.backoff, kFirstBackoff, kLongestBackoff);
    known.open_from = After(known.backoff);
  }
}

void LanePool::ProbeIfDue() {
  // An address that is a replica's own name has no other.
  if (Clock::now() < probe_at_ || replicas_.contains(address_) ||
      replicas_.contains("ipv4:" + address_)) {
    return;
  }
  probe_at_ = kNever;
  prober_.Post([this] { Probe(); });
}

void LanePool::Probe() {
  Replica replica;
  v1::GetInfoReply info;
  const bool answered = transport_.Call(probe_context_, "GetInfo", replica, {}, info).ok();
  const MutexLock lock(mutex_);
  probe_interval_ = std::min(2 * probe_interval_, kLongestProbeInterval);
  if (answered) {
    if (!replicas_.contains(replica)) probe_interval_ = kFirstProbeInterval;
    Known& known = replicas_[replica];
    known.offers_lanes = info.lane_host() == host_;
    known.heard_at = ++probes_;
    const int64_t heard_since = probes_ - kMostMissedTurns * std::ssize(replicas_);
    std::erase_if(replicas_, [&](const auto& each) { return each.second.heard_at < heard_since; });
  }
  probe_at_ = After(probe_interval_);
}

}  // namespace matlane::internal
