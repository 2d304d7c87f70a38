#include "server/access/listening_sockets.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <cerrno>
#include <cstring>
#include <memory>
#include <set>
#include <system_error>

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "base/status.h"

namespace matlane::server {
namespace {

constexpr int kSocketType = SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC;

// TCP's keepalive finds a dead host in half a minute. Unlike HTTP/2's pings, it is answered for a
// client that is only paused.
constexpr int kKeepaliveIdleSeconds = 15;
constexpr int kKeepaliveIntervalSeconds = 5;
constexpr int kKeepaliveProbes = 3;

absl::Status Failure(int error) {
  return absl::UnavailableError(std::generic_category().message(error));
}

// The port is at the same place in both families' addresses.
in_port_t& PortField(sockaddr_storage& address) {
  static_assert(offsetof(sockaddr_in, sin_port) == offsetof(sockaddr_in6, sin6_port));
  return reinterpret_cast<sockaddr_in&>(address).sin_port;
}

int PortOf(int socket, decltype(getsockname) get_address) {
  sockaddr_storage address = {};
  socklen_t size = sizeof(address);
  get_address(socket, reinterpret_cast<sockaddr*>(&address), &size);
  return address.ss_family == AF_UNIX ? 0 : ntohs(PortField(address));
}

// Gives 0, or errno.
int Listen(const Descriptor& socket, const void* address, socklen_t size) {
  const bool listens = bind(socket.get(), static_cast<const sockaddr*>(address), size) == 0 &&
                       listen(socket.get(), SOMAXCONN) == 0;
  return listens ? 0 : errno;
}

// Connections inherit these.
void SetTcpOptions(const Descriptor& socket, int family) {
  const auto set = [&](int level, int option, int value) {
    setsockopt(socket.get(), level, option, &value, sizeof(value));
  };
  if (family == AF_INET6) set(IPPROTO_IPV6, IPV6_V6ONLY, 0);
  set(SOL_SOCKET, SO_REUSEADDR, 1);
  set(SOL_SOCKET, SO_KEEPALIVE, 1);
  set(IPPROTO_TCP, TCP_KEEPIDLE, kKeepaliveIdleSeconds);
  set(IPPROTO_TCP, TCP_KEEPINTVL, kKeepaliveIntervalSeconds);
  set(IPPROTO_TCP, TCP_KEEPCNT, kKeepaliveProbes);
  set(IPPROTO_TCP, TCP_NODELAY, 1);
}

bool IsAbandoned(const sockaddr_un& address) {
  const Descriptor probe(socket(AF_UNIX, kSocketType, 0));
  return connect(probe.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)) != 0 &&
         errno == ECONNREFUSED;
}

}  // namespace

absl::Status ListeningSockets::Open(const std::string& address) {
  address_ = address;
  absl::string_view rest = address;
  if (absl::ConsumePrefix(&rest, "unix://") || absl::ConsumePrefix(&rest, "unix:")) {
    return OpenUnix(std::string(rest));
  }
  const size_t colon = address.rfind(':');
  absl::string_view host = rest.substr(0, colon);
  const bool bracketed = absl::ConsumePrefix(&host, "[") && absl::ConsumeSuffix(&host, "]");
  if (colon == std::string::npos || host.empty() || (!bracketed && address.find(':') != colon) ||
      !absl::SimpleAtoi(rest.substr(colon + 1), &port_) || port_ < 0 || port_ > UINT16_MAX) {
    return Invalid("expected HOST:PORT, [IPV6]:PORT or unix:PATH");
  }
  RETURN_IF_ERROR(OpenTcp(std::string(host)));
  address_ = absl::StrCat(rest.substr(0, colon), ":", port_);
  return absl::OkStatus();
}

absl::Status ListeningSockets::OpenUnix(const std::string& path) {
  sockaddr_un address = {.sun_family = AF_UNIX};
  if (path.empty() || path.size() >= sizeof(address.sun_path)) {
    return Invalid("a socket's path must have 1 to ", sizeof(address.sun_path) - 1, " bytes");
  }
  path.copy(address.sun_path, path.size());
  struct stat file = {};
  if (lstat(path.c_str(), &file) == 0) {
    if (!S_ISSOCK(file.st_mode)) return Invalid("a file that is not a socket is in the way");
    if (IsAbandoned(address)) unlink(path.c_str());
  }
  Descriptor listener(socket(AF_UNIX, kSocketType, 0));
  if (!listener.valid()) return Failure(errno);
  if (const int error = Listen(listener, &address, sizeof(address))) return Failure(error);
  sockets_.push_back(std::move(listener));
  if (lstat(path.c_str(), &file) != 0) return Failure(errno);
  path_ = path;
  inode_ = file.st_ino;
  return absl::OkStatus();
}

absl::Status ListeningSockets::OpenTcp(std::string host) {
  // As in other gRPC servers, either wildcard stands for both families.
  if (host == "0.0.0.0" || host == "::") {
    host = Descriptor(socket(AF_INET6, kSocketType, 0)).valid() ? "::" : "0.0.0.0";
  }
  const addrinfo hints = {.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), nullptr, &hints, &found)) {
    return absl::UnavailableError(gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(found, freeaddrinfo);
  std::set<std::string_view> seen;
  int error = 0;
  for (; found != nullptr; found = found->ai_next) {
    if (!seen.emplace(reinterpret_cast<char*>(found->ai_addr), found->ai_addrlen).second) continue;
    Descriptor listener(socket(found->ai_family, kSocketType, 0));
    error = listener.valid() ? 0 : errno;
    if (error != 0) continue;
    SetTcpOptions(listener, found->ai_family);
    sockaddr_storage address = {};
    std::memcpy(&address, found->ai_addr, found->ai_addrlen);
    PortField(address) = htons(port_);
    error = Listen(listener, &address, found->ai_addrlen);
    // Two servers must not answer to one name.
    if (error == EADDRINUSE) return Failure(error);
    if (error != 0) continue;
    port_ = PortOf(listener.get(), getsockname);
    sockets_.push_back(std::move(listener));
  }
  return sockets_.empty() ? Failure(error) : absl::OkStatus();
}

void ListeningSockets::Close() {
  // Someone may have removed the file, and another server have made its own.
  struct stat file = {};
  if (lstat(path_.c_str(), &file) == 0 && file.st_ino == inode_) unlink(path_.c_str());
  path_.clear();
  sockets_.clear();
}

int PeerPort(int socket) { return PortOf(socket, getpeername); }

}  // namespace matlane::server
