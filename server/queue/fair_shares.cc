#include "server/queue/fair_shares.h"

#include <climits>
#include <cmath>
#include <utility>

namespace matlane::server {

FairShares::Flow& FairShares::Join(const FlowKey& key) {
  const auto [place, is_new] = flows_.try_emplace(key);
  Flow& flow = place->second;
  if (is_new) flow = {key, std::pow(kPriorityFactor, key.priority)};
  ++flow.members;
  ++members_;
  return flow;
}

void FairShares::Leave(Flow& flow) {
  --flow.members;
  // With nobody waiting, nobody is owed anything.
  if (--members_ == 0) virtual_now_ = latest_virtual_time_;
}

bool FairShares::Precedes(const Flow& a, const Flow& b) const {
  return std::pair(StartOf(a), -a.key.priority) < std::pair(StartOf(b), -b.key.priority);
}

void FairShares::Charge(Flow& flow, Clock::duration used) {
  double team_weight = 0;
  double sum_of_weights = 0;
  for (auto other = flows_.lower_bound({flow.key.team, INT_MIN, 0});
       other != flows_.end() && other->first.team == flow.key.team; ++other) {
    if (other->second.members == 0) continue;
    team_weight = std::max(team_weight, other->second.weight);
    sum_of_weights += other->second.weight;
  }
  flow.virtual_time = StartOf(flow) + Seconds(used) * sum_of_weights / (team_weight * flow.weight);
  latest_virtual_time_ = std::max(latest_virtual_time_, flow.virtual_time);
}

}  // namespace matlane::server
