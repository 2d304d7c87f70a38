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

bool OwnerHoldsLock() {
  struct flock lock = {.l_type = F_RDLCK};
  return fcntl(STDIN_FILENO, F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

void EndWithOwner(const std::string& folder) {
  struct flock lock = {.l_type = F_RDLCK};
  while (fcntl(STDIN_FILENO, F_SETLKW, &lock) != 0 && errno == EINTR) continue;
  RemovePrivateFolder(folder);
  // Nobody is left to wait for a call, or for a start that is still loading files.
  std::_Exit(0);
}

}  // namespace

absl::Status EnterPrivateMode(const std::string& folder, Config& config) {
  if (!OwnerHoldsLock()) return Invalid("no other process has locked standard input");
  if (mkdir(folder.c_str(), S_IRWXU) != 0) {
    return Invalid("cannot make ", folder, ": ", std::generic_category().message(errno));
  }
  config.listen = "unix:" + SocketIn(folder);
  config.metrics_listen = config.health_listen = "off";
  std::thread(EndWithOwner, folder).detach();
  return absl::OkStatus();
}

void TellOwnerReady() {
  std::puts("ready");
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
