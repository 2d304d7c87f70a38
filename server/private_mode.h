// --private and --owned: a server that belongs to one process, its owner, as matlane.serve() and
// matlane.ray start.
//
// The owner holds a POSIX write lock on the server's standard input. Such a lock lasts exactly as
// long as the process: PR_SET_PDEATHSIG would fire when the starting thread ends, and a pipe would
// be kept open by forked children.

#ifndef MATLANE_SERVER_PRIVATE_MODE_H_
#define MATLANE_SERVER_PRIVATE_MODE_H_

#include <string>

#include "absl/status/status.h"
#include "server/config.h"

namespace matlane::server {

// Makes `folder`, which only this user can enter, and has `config` listen on the socket there and
// nowhere else. Once the owner's lock is gone, the folder is removed and the process ends at once.
absl::Status EnterPrivateMode(const std::string& folder, Config& config);

// Once the owner's lock is gone, the process ends at once. It listens wherever it is told to.
absl::Status EnterOwnedMode();

// Prints `line`. From then on, what the log's reader has no room for is dropped.
void TellOwnerReady(const std::string& line);

void RemovePrivateFolder(const std::string& folder);

}  // namespace matlane::server

#endif  // MATLANE_SERVER_PRIVATE_MODE_H_
