#include "server/rpc/lease_holds.h"

#include "base/status.h"
#include "matlane/v1/service.pb.h"
#include "proto/wire.h"

namespace matlane::server {
namespace {

// These calls are not charged to the budget, since a full server is when they matter.
constexpr size_t kMostHoldsPerTeam = 4096;

absl::Status Stopping() { return absl::UnavailableError("the server is stopping"); }

}  // namespace

class LeaseHolds::Hold final : public Rpc {
 public:
  Hold(const RpcStart& start, LeaseHolds& holds) : Rpc(start), holds_(holds) {
    AwaitClient();
    start_.stream.StartRead(request_);
  }

  void End(const absl::Status& status) {
    start_.resources.store.Disconnect(start_.caller.client_id);
    Finish(status);
  }

 private:
  void OnReadDone(bool ok) override {
    StopAwaitingClient();
    const absl::Status status = ok && !start_.stream.cancelled() ? Begin() : NoRequest();
    if (status.ok()) return;
    Record(status);
    Finish(status);
  }

  absl::Status Begin() {
    v1::HoldLeasesRequest request;
    RETURN_IF_ERROR(ParseSmall(request_, request));
    if (start_.caller.client_id == 0)
      return Invalid("HoldLeases needs the metadata ", kClientIdKey);
    const MutexLock lock(holds_.mutex_);
    if (holds_.draining_) return Stopping();
    std::unordered_set<Hold*>& of_team = holds_.open_[start_.caller.team];
    if (of_team.size() == kMostHoldsPerTeam) {
      return Exhausted("a team may hold the leases of ", kMostHoldsPerTeam, " clients at once");
    }
    of_team.insert(this);
    start_.resources.store.Connect(start_.caller.client_id);
    return absl::OkStatus();
  }

  void OnCancel() override {
    const MutexLock lock(holds_.mutex_);
    if (holds_.open_[start_.caller.team].erase(this) > 0) End(absl::CancelledError());
  }

  LeaseHolds& holds_;
  grpc::ByteBuffer request_;
};

Rpc* LeaseHolds::Open(const RpcStart& start) { return new Hold(start, *this); }

void LeaseHolds::Drain() {
  const MutexLock lock(mutex_);
  draining_ = true;
  for (const auto& team : open_) {
    for (Hold* hold : team.second) hold->End(Stopping());
  }
  open_.clear();
}

}  // namespace matlane::server
