#include "server/private_mode.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <system_error>
#include <thread>

#include "base/status.h"

namespace matlane::server {
namespace {

std::string SocketIn(const std::string& folder) { return folder + "/socket"; }

absl::Status RequireOwner() {
  struct flock lock = {.l_type = F_RDLCK};
  if (fcntl(STDIN_FILENO, F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK) return absl::OkStatus();
  return Invalid("no other process has locked standard input");
}

// `folder` is empty if there is none.
void EndWithOwner(const std::string& folder) {
  struct flock lock = {.l_type = F_RDLCK};
  while (fcntl(STDIN_FILENO, F_SETLKW, &lock) != 0 && errno == EINTR) continue;
  if (!folder.empty()) RemovePrivateFolder(folder);
  // Nobody is left to wait for a call, or for a start that is still loading files.
  std::_Exit(0);
}

}  // namespace

absl::Status EnterPrivateMode(const std::string& folder, Config& config) {
  RETURN_IF_ERROR(RequireOwner());
  if (mkdir(folder.c_str(), S_IRWXU) != 0) {
    return Invalid("cannot make ", folder, ": ", std::generic_category().message(errno));
  }
  config.listen = "unix:" + SocketIn(folder);
  config.metrics_listen = config.health_listen = "off";
  std::thread(EndWithOwner, folder).detach();
  return absl::OkStatus();
}

absl::Status EnterOwnedMode() {
  RETURN_IF_ERROR(RequireOwner());
  std::thread(EndWithOwner, std::string()).detach();
  return absl::OkStatus();
}

void TellOwnerReady(const std::string& line) {
  std::puts(line.c_str());
  std::fflush(stdout);
  fcntl(STDERR_FILENO, F_SETFL, fcntl(STDERR_FILENO, F_GETFL) | O_NONBLOCK);
}

void RemovePrivateFolder(const std::string& folder) {
  // A server that is still starting may make its socket between the two steps.
  for (int attempt = 0; attempt < 2; ++attempt) {
    unlink(SocketIn(folder).c_str());
    if (rmdir(folder.c_str()) == 0) return;
  }
}

}  // namespace matlane::server
