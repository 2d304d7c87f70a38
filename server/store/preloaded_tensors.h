#ifndef MATLANE_SERVER_STORE_PRELOADED_TENSORS_H_
#define MATLANE_SERVER_STORE_PRELOADED_TENSORS_H_

#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "base/clock.h"
#include "base/mutex.h"
#include "server/store/resident_memory.h"

namespace matlane::server {

// A name that a caller asked for, made safe and short for a message.
std::string QuotedName(const std::string& name);

struct PreloadedTensor {
  Resident resident;
  // A digest of its contents.
  std::string version;
};

// The preloaded tensors by name, and the replaced versions that handles may still name.
// Thread-safe.
class PreloadedTensors {
 public:
  // An error is what naming the tensor gives.
  using Named = std::map<std::string, absl::StatusOr<PreloadedTensor>>;

  // A replaced version goes once no call has named it for this long.
  static constexpr std::chrono::hours kUnusedFor{1};

  // `files` has the files that are not loaded, as "w.npz", each with the error for the names that
  // it would give, as "w" and "w/KEY". A name that neither has loses its replaced versions too.
  void Set(Named named, std::map<std::string, absl::Status> files = {});

  // The newest, if `version` is empty.
  absl::StatusOr<PreloadedTensor> Find(const std::string& name, const std::string& version,
                                       Clock::time_point now = Clock::now()) const;
  // The newest version, which from here on outlasts its replacement.
  absl::StatusOr<std::string> VersionForHandle(const std::string& name);

  // Drops the replaced version that has been unused the longest. False if there is none.
  bool DropOneReplaced();
  void DropUnused(Clock::time_point now);

  // Both are of the names that give a tensor.
  std::vector<std::string> Names() const;
  int64_t size() const;

 private:
  // A name and a version.
  using Id = std::pair<std::string, std::string>;

  struct Held {
    PreloadedTensor tensor;
    Clock::time_point last_used;
  };
  using HeldVersions = std::map<Id, Held>;

  // Null unless a file that is not loaded would give the name.
  const absl::Status* FileError(const std::string& name) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::StatusOr<PreloadedTensor> Newest(const std::string& name) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::StatusOr<PreloadedTensor> Use(const std::string& name, const std::string& version,
                                      Clock::time_point now) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // Tensors are destroyed outside it, as freeing a large one is slow.
  mutable Mutex mutex_;
  Named named_ ABSL_GUARDED_BY(mutex_);
  std::map<std::string, absl::Status> files_ ABSL_GUARDED_BY(mutex_);
  // The versions that handles are known to name: those that are the newest, and the others.
  mutable HeldVersions current_ ABSL_GUARDED_BY(mutex_);
  mutable HeldVersions replaced_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace matlane::server

#endif  // MATLANE_SERVER_STORE_PRELOADED_TENSORS_H_
