#include "server/observe/reload_status.h"

#include "absl/strings/str_cat.h"
#include "server/observe/log.h"

namespace matlane::server {

void ReloadStatus::Report(const absl::Status& outcome) {
  {
    const MutexLock lock(mutex_);
    if (std::exchange(last_, outcome) == outcome) return;
    if (!outcome.ok()) ++failures_;
  }
  if (outcome.ok()) return Log(Level::kInfo, "reloading works again", {{"source", source_}});
  Log(Level::kError, absl::StrCat("cannot reload: ", outcome.message()), {{"source", source_}});
}

ReloadLevels ReloadStatus::levels() const {
  const MutexLock lock(mutex_);
  return {source_, !last_.ok(), failures_};
}

}  // namespace matlane::server
