#include "server/lane/lanes.h"

#include <unistd.h>

#include <algorithm>
#include <utility>

#include "base/periodic.h"
#include "server/lane/offer.h"

namespace matlane::server {
namespace {

using namespace std::chrono_literals;

constexpr auto kChoreInterval = 100ms;

// Each of a lane's memories is at most this part of its team's, and this large.
constexpr int64_t kMemoryShare = 8;
constexpr int64_t kMostSharedBytes = 1 << 30;

}  // namespace

Lanes::Lanes(Resources& resources, Pipeline& pipeline, int limit)
    : resources_(resources),
      pipeline_(pipeline),
      limit_(limit),
      host_(limit > 0 ? LaneHost() : "") {
  if (host_.empty()) return;
  for (int i = 0; i < PollingThreads(); ++i) pollers_.emplace_back([this] { pipeline_.Start(); });
  chores_ = RunPeriodically(kChoreInterval, [this] { DoChores(/*stopping=*/false); });
}

v1::OpenLaneReply Lanes::Offer(const Caller& caller, std::shared_ptr<const Grant> grant) {
  MutexLock lock(mutex_);
  if (host_.empty() || draining_) return {};
  if (count_ >= limit_) {
    ++refused_;
    return {};
  }
  ++count_;
  const LanePoller::Id id = next_id_++;
  LanePoller& poller = pollers_[id % pollers_.size()];
  const int64_t page = getpagesize();
  const int64_t most_bytes =
      std::min(resources_.MemoryOf(*caller.team) / kMemoryShare, kMostSharedBytes) / page * page;
  // The trace is that of OpenLane alone.
  const auto offer =
      std::make_shared<LaneOffer>(LaneTerms{resources_,
                                            pipeline_,
                                            poller,
                                            id,
                                            {.team = caller.team, .client_id = caller.client_id},
                                            std::move(grant),
                                            most_bytes});
  poller.Put(id, offer);
  lock.unlock();
  v1::OpenLaneReply reply;
  if (!offer->Listen(reply)) return {};
  reply.set_host(host_);
  reply.set_max_shared_bytes(most_bytes);
  return reply;
}

void Lanes::ForEach(absl::FunctionRef<void(LanePoller::Member&)> visit) {
  for (const LanePoller& poller : pollers_) {
    for (const auto& [id, member] : poller.members()) visit(*member);
  }
}

void Lanes::DoChores(bool stopping) {
  for (LanePoller& poller : pollers_) {
    for (const auto& [id, member] : poller.members()) {
      if (!member->DoChores(stopping)) continue;
      poller.Forget(id);
      --count_;
    }
  }
}

void Lanes::Drain() {
  MutexLock lock(mutex_);
  draining_ = true;
  lock.unlock();
  ForEach([](LanePoller::Member& member) { member.Drain(); });
}

void Lanes::Stop(Clock::time_point deadline) {
  chores_ = {};
  // Each round drains again, since an offer may just have become a lane.
  for (;; std::this_thread::sleep_for(1ms)) {
    Drain();
    if (Clock::now() >= deadline) ForEach([](LanePoller::Member& member) { member.Disconnect(); });
    DoChores(/*stopping=*/true);
    if (count_ == 0) return;
  }
}

PortLevels Lanes::levels() const {
  return {.name = "lanes", .connections = count_, .connection_limit = limit_, .refused = refused_};
}

bool Lanes::Advanced() {
  bool all = true;
  for (LanePoller& poller : pollers_) all &= poller.Advanced();
  return all;
}

}  // namespace matlane::server
