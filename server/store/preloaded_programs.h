#ifndef MATLANE_SERVER_STORE_PRELOADED_PROGRAMS_H_
#define MATLANE_SERVER_STORE_PRELOADED_PROGRAMS_H_

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/mutex.h"

namespace matlane::server {

// See server/call/preloaded_program.h.
struct PreloadedProgram;

// The newest version of each saved program in the --preload folder, by name. A replaced one lives
// on until its last user is done. Thread-safe.
class PreloadedPrograms {
 public:
  using Named = std::map<std::string, std::shared_ptr<const PreloadedProgram>>;

  // `not_loaded` has the error for each name whose file is damaged, too large or being written.
  void Set(Named named, std::map<std::string, absl::Status> not_loaded);

  // NOT_FOUND, or else the reason why its file is not loaded.
  absl::StatusOr<std::shared_ptr<const PreloadedProgram>> Find(const std::string& name) const;

  // Sorted.
  std::vector<std::string> Names() const;

 private:
  // Programs are destroyed outside it, as freeing large weights is slow.
  mutable Mutex mutex_;
  Named named_ ABSL_GUARDED_BY(mutex_);
  std::map<std::string, absl::Status> not_loaded_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace matlane::server

#endif  // MATLANE_SERVER_STORE_PRELOADED_PROGRAMS_H_
