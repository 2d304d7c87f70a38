#include "server/rpc/lease_holds.h"

#include "proto/wire.h"
#include "tensor/status.h"

namespace matlane::server {
namespace {

// These calls are not charged to the budget, since a full server is when they matter.
constexpr size_t kMostHoldsPerTeam = 4096;

absl::Status Stopping() { return absl::UnavailableError("the server is stopping"); }

}  // namespace

class LeaseHolds::Hold final : public Rpc {
 public:
  Hold(const RpcStart& start, LeaseHolds& holds) : Rpc(start), holds_(holds) {
    start_.resources.store.Connect(start_.caller.client_id);
  }

  void End(const absl::Status& status) {
    start_.resources.store.Disconnect(start_.caller.client_id);
    Finish(status);
  }

 private:
  void OnCancel() override {
    const MutexLock lock(holds_.mutex_);
    if (holds_.open_[start_.caller.team].erase(this) > 0) End(absl::CancelledError());
  }

  LeaseHolds& holds_;
};

Rpc* LeaseHolds::Open(const RpcStart& start) {
  if (start.caller.client_id == 0) {
    return NewRefusal(start, Invalid("HoldLeases needs the metadata ", kClientIdKey));
  }
  const MutexLock lock(mutex_);
  if (draining_) return NewRefusal(start, Stopping());
  std::unordered_set<Hold*>& of_team = open_[start.caller.team];
  if (of_team.size() == kMostHoldsPerTeam) {
    return NewRefusal(
        start, Exhausted("a team may hold the leases of ", kMostHoldsPerTeam, " clients at once"));
  }
  return *of_team.insert(new Hold(start, *this)).first;
}

void LeaseHolds::Drain() {
  const MutexLock lock(mutex_);
  draining_ = true;
  for (const auto& team : open_) {
    for (Hold* hold : team.second) hold->End(Stopping());
  }
  open_.clear();
}

}  // namespace matlane::server
