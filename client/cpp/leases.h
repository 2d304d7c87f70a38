#ifndef MATLANE_CLIENT_CPP_LEASES_H_
#define MATLANE_CLIENT_CPP_LEASES_H_

#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "base/clock.h"
#include "matlane/tensor.h"

namespace matlane::internal {

class Channels;
class Effort;
class LeaseKeeper;

// Where a handle's tensor is.
struct Place {
  std::string token;
  std::string replica;
};

// What the copies of a Handle share. It may outlive its client. Thread-safe.
class Lease {
 public:
  // `keeper` is null if the tensor is borrowed. `source` is what to restore it from, if anything.
  Lease(std::string address, Place place, const std::shared_ptr<LeaseKeeper>& keeper,
        double seconds, std::optional<Tensor> source = {});
  ~Lease();

  // What its client connected to.
  const std::string& address() const { return address_; }
  Place place() const;
  std::optional<Tensor> source() const;
  bool restorable() const;

  // The tensor has been uploaded again.
  void MoveTo(Place place, double seconds);
  // It is no longer renewed or restored.
  void End();

  // Held while restoring, so that calls that miss the tensor together upload it once.
  std::mutex restoring;

 private:
  const std::string address_;
  const std::weak_ptr<LeaseKeeper> keeper_;
  mutable std::mutex mutex_;
  // Both guarded by mutex_.
  Place place_;
  std::optional<Tensor> source_;
};

// Both wait for the server. Renew gives whether the tensor is still there.
absl::StatusOr<bool> Renew(Channels& channels, Effort& effort, const Place& place);
absl::Status Release(Channels& channels, Effort& effort, const Place& place);

// Renews a client's leases, and releases the tensors it drops, from a thread of its own.
// Thread-safe.
class LeaseKeeper {
 public:
  LeaseKeeper(Channels& channels, int64_t max_message_bytes);

  // Releases everything. Nothing reaches the channels afterwards.
  void Close();

  void Hold(const Place& place, double lease_seconds);
  // Stops renewing, and with `release`, has the tensor released soon.
  void Drop(const Place& place, bool release = true);

 private:
  using Tokens = std::map<std::string, std::set<std::string>>;

  void Work();
  // False if some replica did not answer.
  template <typename Request, typename Reply>
  bool SendAll(const char* method, const Tokens& tokens, Clock::duration timeout);

  Channels& channels_;
  const size_t tokens_per_message_;
  std::mutex mutex_;
  std::condition_variable changed_;
  // All guarded by mutex_. Tokens are by replica.
  Tokens held_;
  Tokens dropped_;
  Clock::duration interval_ = {};
  Clock::time_point renew_at_ = kNever;
  bool closed_ = false;
  std::jthread thread_;
};

}  // namespace matlane::internal

#endif  // MATLANE_CLIENT_CPP_LEASES_H_
