#ifndef MATLANE_SERVER_STORE_STORE_H_
#define MATLANE_SERVER_STORE_STORE_H_

#include <cstdint>
#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "absl/status/statusor.h"
#include "base/clock.h"
#include "base/mutex.h"
#include "server/store/preloaded_programs.h"
#include "server/store/preloaded_tensors.h"
#include "server/store/resident_memory.h"

namespace matlane::server {

// The resident tensors, by handle or preloaded name. A tensor that was found lives on, and is paid
// for, until its last user is done. No error repeats a handle. Thread-safe.
class Store {
 public:
  // The number that a client picked for itself, or 0.
  using ClientId = uint64_t;

  explicit Store(Clock::duration lease, Clock::time_point now = Clock::now());

  Clock::duration lease() const { return lease_; }

  // Gives a new handle.
  std::string Add(Resident resident, ClientId client = 0, Clock::time_point now = Clock::now());
  absl::StatusOr<Tensor> Find(const std::string& handle) const;
  // False if the handle is unknown.
  bool Renew(const std::string& handle, ClientId client = 0, Clock::time_point now = Clock::now());
  void Release(const std::string& handle);
  // Lets Reclaim take it, though its lease runs.
  void MarkExpendable(const std::string& handle);

  // Between these two, a client that renews nothing is taken to be paused. Its lapsed handles then
  // stay until Reclaim takes them. The calls nest.
  void Connect(ClientId client, Clock::time_point now = Clock::now());
  void Disconnect(ClientId client);

  // To be called after each sweep_interval(). What a gap has beyond that does not count against
  // leases: the process was suspended, and could hear no renewals.
  void ReleaseLapsed(Clock::time_point now = Clock::now());
  Clock::duration sweep_interval() const;

  // Lets go of one tensor that can be spared, at the expense of `owner` unless that is null. False
  // if there is none.
  bool Reclaim(const MemoryBudget* owner);

  PreloadedTensors& preloaded() { return preloaded_; }
  const PreloadedTensors& preloaded() const { return preloaded_; }
  // The newest, if `version` is empty.
  absl::StatusOr<Tensor> FindPreloaded(const std::string& name, const std::string& version) const;

  PreloadedPrograms& programs() { return programs_; }
  const PreloadedPrograms& programs() const { return programs_; }

  // Handles and preloaded tensors.
  int64_t size() const;
  int64_t lapsed_leases() const;

 private:
  // How long the store has run, without suspensions.
  using Uptime = Clock::duration;

  struct Entry {
    Resident resident;
    ClientId client;
    Uptime lapses_at;
    bool expendable = false;
  };
  using Entries = std::unordered_map<std::string, Entry>;

  struct Client {
    int connections = 0;
    Uptime last_renewal = {};
    // After a pause, it has until then to renew all its handles.
    Uptime catches_up_by = {};
  };

  Uptime UptimeAt(Clock::time_point now) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool IsPaused(const Client& client, Uptime uptime) const;

  const Clock::duration lease_;
  // Starts each handle, so that another server's can be told from a lapsed one.
  const std::string instance_;
  PreloadedTensors preloaded_;
  PreloadedPrograms programs_;
  // Tensors are destroyed outside it, as freeing a large one is slow.
  mutable Mutex mutex_;
  Entries entries_ ABSL_GUARDED_BY(mutex_);
  std::unordered_map<ClientId, Client> connected_ ABSL_GUARDED_BY(mutex_);
  // By owner, the expendable handles, and the lapsed ones that the last sweep left to paused
  // clients. Each sweep clears it of those that have gone.
  std::multimap<const MemoryBudget*, std::string> spare_ ABSL_GUARDED_BY(mutex_);
  Clock::time_point swept_at_ ABSL_GUARDED_BY(mutex_);
  Uptime uptime_at_sweep_ ABSL_GUARDED_BY(mutex_) = {};
  int64_t lapsed_leases_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace matlane::server

#endif  // MATLANE_SERVER_STORE_STORE_H_
