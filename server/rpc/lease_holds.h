#ifndef MATLANE_SERVER_RPC_LEASE_HOLDS_H_
#define MATLANE_SERVER_RPC_LEASE_HOLDS_H_

#include <unordered_map>
#include <unordered_set>

#include "base/mutex.h"
#include "server/rpc/rpc.h"

namespace matlane::server {

// The open HoldLeases calls, each of which tells the store that its client is connected.
// Thread-safe.
class LeaseHolds {
 public:
  Rpc* Open(const RpcStart& start);

  // Each call, now and later, ends as UNAVAILABLE. Otherwise a stopping server would wait for them.
  void Drain();

 private:
  class Hold;

  Mutex mutex_;
  // Whoever takes a call out of here ends it.
  std::unordered_map<const Team*, std::unordered_set<Hold*>> open_ ABSL_GUARDED_BY(mutex_);
  bool draining_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace matlane::server

#endif  // MATLANE_SERVER_RPC_LEASE_HOLDS_H_
