#ifndef MATLANE_SERVER_ACCESS_TOKEN_RELOADER_H_
#define MATLANE_SERVER_ACCESS_TOKEN_RELOADER_H_

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "base/clock.h"
#include "base/mutex.h"
#include "server/access/teams.h"

namespace matlane::server {

// Keeps the teams' rules equal to the token file. Thread-safe.
class TokenReloader {
 public:
  // How long tokens outlive a usable file: long enough for it to be saved in place.
  static constexpr std::chrono::seconds kGrace{3};

  TokenReloader(std::string path, Teams& teams);

  // Reads the file, which may block. A pipe is read only once.
  absl::Status Reload();

  // Stops every token once kGrace has passed without a good read, until the next. It must be called
  // from another thread than Reload, which a dead file system can block. True while they are
  // stopped.
  bool Age(Clock::duration elapsed);

 private:
  const std::string path_;
  const bool pipe_;
  Teams& teams_;
  Mutex mutex_;
  // Those in force.
  std::optional<std::vector<TeamRule>> rules_ ABSL_GUARDED_BY(mutex_);
  Clock::duration age_ ABSL_GUARDED_BY(mutex_) = {};
};

}  // namespace matlane::server

#endif  // MATLANE_SERVER_ACCESS_TOKEN_RELOADER_H_
