#ifndef MATLANE_SERVER_OBSERVE_RELOAD_STATUS_H_
#define MATLANE_SERVER_OBSERVE_RELOAD_STATUS_H_

#include <cstdint>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "base/mutex.h"
#include "server/observe/metrics.h"

namespace matlane::server {

// Whether the files of one source, which the server reads again and again, can be used.
// Thread-safe.
class ReloadStatus {
 public:
  explicit ReloadStatus(std::string source) : source_(std::move(source)) {}

  // Takes each attempt's outcome. A failure is logged and counted once, however long it lasts.
  void Report(const absl::Status& outcome);

  ReloadLevels levels() const;

 private:
  const std::string source_;
  mutable Mutex mutex_;
  absl::Status last_ ABSL_GUARDED_BY(mutex_);
  int64_t failures_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace matlane::server

#endif  // MATLANE_SERVER_OBSERVE_RELOAD_STATUS_H_
