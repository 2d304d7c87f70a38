#ifndef MATLANE_SERVER_QUEUE_FAIR_SHARES_H_
#define MATLANE_SERVER_QUEUE_FAIR_SHARES_H_

#include <algorithm>
#include <compare>
#include <map>

#include "base/clock.h"

namespace matlane::server {

// Says whose turn it is, by start-time fair queueing: each flow of work has a virtual clock, which
// the time that it uses advances in inverse proportion to its weight, and the earliest goes first.
// An idle flow saves up nothing.
//
// A team weighs as much as its most urgent flow, however many it has, and they divide that by their
// priorities. It has no thread, lock or clock of its own.
class FairShares {
 public:
  // What one step of priority multiplies a weight by.
  static constexpr double kPriorityFactor = 1.25;

  struct FlowKey {
    int team;
    int priority;
    // Work of very different lengths takes turns, and that of about one length goes in order.
    int length_class;

    auto operator<=>(const FlowKey&) const = default;
  };

  // Lives as long as the FairShares.
  struct Flow {
    FlowKey key;
    double weight;
    int members = 0;
    double virtual_time = 0;
  };

  // A flow counts for as long as it has members.
  Flow& Join(const FlowKey& key);
  void Leave(Flow& flow);

  // Whether `a` should be served before `b`. Between equals, the higher priority should.
  bool Precedes(const Flow& a, const Flow& b) const;

  // Notes that the flow has been chosen, so that a flow which joins later starts from there.
  void Serve(const Flow& flow) { virtual_now_ = StartOf(flow); }

  // The flow must have a member.
  void Charge(Flow& flow, Clock::duration used);

 private:
  double StartOf(const Flow& flow) const { return std::max(flow.virtual_time, virtual_now_); }

  std::map<FlowKey, Flow> flows_;
  int members_ = 0;
  double virtual_now_ = 0;
  double latest_virtual_time_ = 0;
};

}  // namespace matlane::server

#endif  // MATLANE_SERVER_QUEUE_FAIR_SHARES_H_
