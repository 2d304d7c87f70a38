#include "server/observe/metrics_protocol.h"

#include <poll.h>
#include <sys/socket.h>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace matlane::server {
namespace {

// The next scrape waits meanwhile. Most replies fit the socket's buffer, and need no wait at all.
constexpr std::chrono::seconds kSendTimeout(2);

std::string Response(const char* status, const std::string& body) {
  return absl::StrCat("HTTP/1.1 ", status,
                      "\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8"
                      "\r\nConnection: close\r\nContent-Length: ",
                      body.size(), "\r\n\r\n", body);
}

void Send(const Descriptor& connection, std::string_view text) {
  const int buffer_bytes = static_cast<int>(text.size());
  setsockopt(connection.get(), SOL_SOCKET, SO_SNDBUF, &buffer_bytes, sizeof(buffer_bytes));
  const Clock::time_point give_up = After(kSendTimeout);
  for (pollfd writable = {connection.get(), POLLOUT}; !text.empty() && Clock::now() < give_up;) {
    if (poll(&writable, 1, /*timeout=*/100) <= 0) continue;
    const ssize_t sent = send(connection.get(), text.data(), text.size(), MSG_NOSIGNAL);
    if (sent < 0) return;
    text.remove_prefix(sent);
  }
}

}  // namespace

Acceptor::Protocol MetricsProtocol(std::function<std::string()> render) {
  const auto has_all_headers = [](std::string_view bytes) {
    return bytes.find("\n\r\n") != bytes.npos || bytes.find("\n\n") != bytes.npos;
  };
  const auto serve = [render = std::move(render)](int /*listener*/, const Descriptor& connection) {
    std::string request(Acceptor::kOpeningBytes, '\0');
    recv(connection.get(), request.data(), request.size(), 0);
    const bool scrape =
        absl::StartsWith(request, "GET /metrics ") || absl::StartsWith(request, "GET /metrics?");
    Send(connection, scrape ? Response("200 OK", render())
                            : Response("404 Not Found", "Only GET /metrics is served here.\n"));
  };
  return {.has_spoken = has_all_headers, .serve = serve};
}

}  // namespace matlane::server
