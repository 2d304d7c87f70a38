#include "bench/service/tcp.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "base/status.h"

namespace matlane::bench {
namespace {

// A request is one of these, or the size of an upload that follows.
constexpr int64_t kDownload = -1;
constexpr int64_t kRelease = -2;

absl::Status SocketError(const char* what) {
  return absl::UnavailableError(absl::StrCat(what, ": ", std::strerror(errno)));
}

sockaddr_in Loopback(int port) {
  return {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
}

// Otherwise the end of a transfer could wait for a delayed acknowledgement.
void SendPromptly(int socket) {
  const int on = 1;
  setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
}

absl::Status Send(int socket, const void* data, int64_t size) {
  for (int64_t done = 0; done < size;) {
    const ssize_t sent =
        send(socket, static_cast<const char*>(data) + done, size - done, MSG_NOSIGNAL);
    if (sent < 0) return SocketError("send");
    done += sent;
  }
  return absl::OkStatus();
}

absl::Status Receive(int socket, void* data, int64_t size) {
  for (int64_t done = 0; done < size;) {
    const ssize_t received = recv(socket, static_cast<char*>(data) + done, size - done, 0);
    if (received < 0) return SocketError("recv");
    if (received == 0) return absl::UnavailableError("the socket was closed");
    done += received;
  }
  return absl::OkStatus();
}

absl::Status Exchange(int socket, int64_t request, const Buffer& upload, const Buffer& download) {
  RETURN_IF_ERROR(Send(socket, &request, sizeof(request)));
  RETURN_IF_ERROR(Send(socket, upload.data(), upload.size()));
  RETURN_IF_ERROR(Receive(socket, download.data(), download.size()));
  return Receive(socket, &request, sizeof(request));
}

}  // namespace

absl::Status ServeTcp(const std::function<void(int port)>& on_listening) {
  const int listener = socket(AF_INET, SOCK_STREAM, 0);
  sockaddr_in address = Loopback(0);
  socklen_t length = sizeof(address);
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  if (bind(listener, generic, length) != 0 || listen(listener, 1) != 0 ||
      getsockname(listener, generic, &length) != 0) {
    return SocketError("listen");
  }
  on_listening(ntohs(address.sin_port));
  const int client = accept(listener, nullptr, nullptr);
  if (client < 0) return SocketError("accept");
  SendPromptly(client);
  Buffer held;
  for (int64_t request = 0; Receive(client, &request, sizeof(request)).ok();) {
    if (request == kDownload) {
      RETURN_IF_ERROR(Send(client, held.data(), held.size()));
    } else if (request == kRelease) {
      held = {};
    } else {
      if (held.size() != request) {
        ASSIGN_OR_RETURN(held, Buffer::Allocate(request));
      }
      RETURN_IF_ERROR(Receive(client, held.data(), held.size()));
    }
    RETURN_IF_ERROR(Send(client, &request, sizeof(request)));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<TcpClient>> TcpClient::Connect(int port) {
  auto client = std::make_shared<TcpClient>(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const sockaddr_in address = Loopback(port);
  if (connect(client->socket_, reinterpret_cast<const sockaddr*>(&address), sizeof(address)) != 0) {
    return SocketError("connect");
  }
  SendPromptly(client->socket_);
  return client;
}

TcpClient::~TcpClient() { close(socket_); }

absl::Status TcpClient::Upload(const Buffer& source) const {
  return Exchange(socket_, source.size(), source, {});
}

absl::Status TcpClient::Download(const Buffer& destination) const {
  return Exchange(socket_, kDownload, {}, destination);
}

absl::Status TcpClient::Release() const { return Exchange(socket_, kRelease, {}, {}); }

}  // namespace matlane::bench
