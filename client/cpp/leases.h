#ifndef MATLANE_CLIENT_CPP_LEASES_H_
#define MATLANE_CLIENT_CPP_LEASES_H_

#include <condition_variable>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "base/clock.h"
#include "base/mutex.h"
#include "client/cpp/transport/transport.h"
#include "matlane/tensor.h"

namespace matlane::internal {

class LeaseKeeper;

// Where a handle's tensor is.
struct Place {
  std::string token;
  Replica replica;
};

// What to upload again if the server loses a tensor.
struct Source {
  Tensor tensor;
  bool share = false;
};

// What the copies of a Handle share. It may outlive its client. Thread-safe.
class Lease {
 public:
  // `keeper` is null if the tensor is borrowed. `source` is what to restore it from, if anything.
  Lease(std::string address, Place place, const std::shared_ptr<LeaseKeeper>& keeper,
        double seconds, std::optional<Source> source = {});
  ~Lease();

  // What its client connected to.
  const std::string& address() const { return address_; }
  Place place() const;
  std::optional<Source> source() const;
  bool restorable() const;

  // The tensor has been uploaded again.
  void MoveTo(Place place, double seconds);
  // It is no longer renewed or restored.
  void End();

  // Held while restoring, so that calls that miss the tensor together upload it once.
  Mutex restoring;

 private:
  const std::string address_;
  const std::weak_ptr<LeaseKeeper> keeper_;
  mutable Mutex mutex_;
  Place place_ ABSL_GUARDED_BY(mutex_);
  std::optional<Source> source_ ABSL_GUARDED_BY(mutex_);
};

// Both wait for the server. Renew gives whether the tensor is still there.
absl::StatusOr<bool> Renew(Transport& transport, CallContext& context, const Place& place);
absl::Status Release(Transport& transport, CallContext& context, const Place& place);

// Renews a client's leases, and releases the tensors it drops, from a thread of its own.
// Thread-safe.
class LeaseKeeper {
 public:
  LeaseKeeper(Transport& transport, int64_t max_message_bytes);
  ~LeaseKeeper();

  // Releases everything. Nothing reaches the transport afterwards.
  void Close();

  void Hold(const Place& place, double lease_seconds);
  // Stops renewing, and with `release`, has the tensor released soon.
  void Drop(const Place& place, bool release = true);

 private:
  using Tokens = std::map<Replica, std::set<std::string>>;

  void Work();
  // Leaves an open hold at each replica that has leases, and at no other.
  void ReviewHolds() ABSL_LOCKS_EXCLUDED(mutex_);
  // False if some replica did not answer.
  template <typename Request, typename Reply>
  bool SendAll(const char* method, const Tokens& tokens, Clock::duration timeout);

  Transport& transport_;
  const size_t tokens_per_message_;
  Mutex mutex_;
  std::condition_variable changed_;
  Tokens held_ ABSL_GUARDED_BY(mutex_);
  Tokens dropped_ ABSL_GUARDED_BY(mutex_);
  std::map<Replica, std::unique_ptr<LeaseHold>> holds_ ABSL_GUARDED_BY(mutex_);
  Clock::duration interval_ ABSL_GUARDED_BY(mutex_) = {};
  Clock::time_point renew_at_ ABSL_GUARDED_BY(mutex_) = kNever;
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
  std::jthread thread_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace matlane::internal

#endif  // MATLANE_CLIENT_CPP_LEASES_H_
