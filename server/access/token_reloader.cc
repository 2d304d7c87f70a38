#include "server/access/token_reloader.h"

#include <filesystem>

#include "base/status.h"
#include "server/observe/log.h"

namespace matlane::server {
namespace {

bool IsPipe(const std::string& path) {
  std::error_code absent;
  return std::filesystem::is_fifo(path, absent);
}

}  // namespace

TokenReloader::TokenReloader(std::string path, Teams& teams)
    : path_(std::move(path)), pipe_(IsPipe(path_)), teams_(teams) {}

absl::Status TokenReloader::Reload() {
  if (const MutexLock lock(mutex_); pipe_ && rules_) return absl::OkStatus();
  if (!pipe_ && IsPipe(path_)) return Invalid("--token-file: ", path_, " has become a pipe");
  ASSIGN_OR_RETURN(auto rules, WithContext("--token-file", ReadTokenFile(path_)));
  const MutexLock lock(mutex_);
  age_ = {};
  if (rules == rules_) return absl::OkStatus();
  teams_.SetRules(rules);
  Log(Level::kInfo, absl::StrCat("the token file has ", rules.size(), " teams"));
  rules_ = std::move(rules);
  return absl::OkStatus();
}

bool TokenReloader::Age(Clock::duration elapsed) {
  const MutexLock lock(mutex_);
  age_ += elapsed;
  if (!pipe_ && rules_ && age_ >= kGrace) {
    rules_.reset();
    teams_.StopAllTokens();
    Log(Level::kError, "no token is accepted until the token file can be used again");
  }
  return !rules_;
}

}  // namespace matlane::server
