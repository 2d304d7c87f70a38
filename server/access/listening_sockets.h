#ifndef MATLANE_SERVER_ACCESS_LISTENING_SOCKETS_H_
#define MATLANE_SERVER_ACCESS_LISTENING_SOCKETS_H_

#include <sys/types.h>

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "base/descriptor.h"

namespace matlane::server {

// The non-blocking sockets that listen on one address. A host name may stand for several.
class ListeningSockets {
 public:
  ~ListeningSockets() { Close(); }

  // `address` is HOST:PORT, where port 0 picks a free one, or unix:PATH. It replaces a socket file
  // that nobody listens on, and no other file. An error gives only the cause.
  absl::Status Open(const std::string& address);
  // Also removes its socket file.
  void Close();

  const std::vector<Descriptor>& sockets() const { return sockets_; }
  // With the port that was picked.
  const std::string& address() const { return address_; }
  // 0 for a Unix socket.
  int port() const { return port_; }

 private:
  absl::Status OpenUnix(const std::string& path);
  absl::Status OpenTcp(std::string host);

  std::vector<Descriptor> sockets_;
  std::string address_;
  int port_ = 0;
  std::string path_;
  ino_t inode_ = 0;
};

// The port of a connection's other end. 0 on a Unix socket.
int PeerPort(int socket);

}  // namespace matlane::server

#endif  // MATLANE_SERVER_ACCESS_LISTENING_SOCKETS_H_
