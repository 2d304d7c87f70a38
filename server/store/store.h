#ifndef MATLANE_SERVER_STORE_STORE_H_
#define MATLANE_SERVER_STORE_STORE_H_

#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

#include "absl/status/statusor.h"
#include "base/clock.h"
#include "server/store/resident_memory.h"

namespace matlane::server {

// The resident tensors, by handle or preloaded name. A tensor that was found lives on, and is paid
// for, until its last user is done. No error repeats a handle. Thread-safe.
class Store {
 public:
  using Named = std::map<std::string, Resident>;

  explicit Store(Clock::duration lease);

  Clock::duration lease() const { return lease_; }

  // Gives a new handle.
  std::string Add(Resident resident, Clock::time_point now = Clock::now());
  absl::StatusOr<Tensor> Find(const std::string& handle) const;
  // False if the handle is unknown.
  bool Renew(const std::string& handle, Clock::time_point now = Clock::now());
  void Release(const std::string& handle);
  void ReleaseLapsed(Clock::time_point now = Clock::now());

  void SetPreloaded(Named preloaded);
  absl::StatusOr<Tensor> FindPreloaded(const std::string& name) const;
  std::vector<std::string> PreloadedNames() const;

  // Handles and preloaded tensors.
  int64_t size() const;
  int64_t lapsed_leases() const;

 private:
  struct Entry {
    Resident resident;
    Clock::time_point lapses_at;
  };

  const Clock::duration lease_;
  // Starts each handle, so that another server's can be told from a lapsed one.
  const std::string instance_;
  mutable std::mutex mutex_;
  // All guarded by mutex_. Tensors are destroyed outside it, as freeing a large one is slow.
  std::unordered_map<std::string, Entry> entries_;
  Named preloaded_;
  int64_t lapsed_leases_ = 0;
};

}  // namespace matlane::server

#endif  // MATLANE_SERVER_STORE_STORE_H_
