#include "tests/cpp_client/relay.h"

#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <tuple>
#include <vector>

#include "gtest/gtest.h"

namespace matlane {
namespace {

sockaddr_in Loopback(int port) {
  return {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
}

bool Forward(int from, int to, std::atomic<int64_t>* total = nullptr) {
  std::array<char, 1 << 16> bytes;
  const ssize_t count = read(from, bytes.data(), bytes.size());
  if (count > 0 && total != nullptr) *total += count;
  return count > 0 && send(to, bytes.data(), count, MSG_NOSIGNAL) == count;
}

}  // namespace

Relay::Relay(const std::string& target) {
  const int listener = socket(AF_INET, SOCK_STREAM, 0);
  sockaddr_in own = Loopback(0);
  socklen_t size = sizeof(own);
  EXPECT_EQ(bind(listener, reinterpret_cast<sockaddr*>(&own), size), 0);
  EXPECT_EQ(listen(listener, SOMAXCONN), 0);
  EXPECT_EQ(getsockname(listener, reinterpret_cast<sockaddr*>(&own), &size), 0);
  address_ = "127.0.0.1:" + std::to_string(ntohs(own.sin_port));
  const int port = std::stoi(target.substr(target.rfind(':') + 1));
  thread_ = std::jthread([=, this](const std::stop_token& stop) { Work(stop, listener, port); });
}

void Relay::Work(const std::stop_token& stop, int listener, int target_port) {
  // After the listener come the two ends of each connection. poll skips those that are -1.
  std::vector<pollfd> sockets = {{listener, POLLIN}};
  while (!stop.stop_requested()) {
    if (frozen_) std::this_thread::sleep_for(std::chrono::milliseconds(20));
    if (poll(sockets.data(), sockets.size(), 20) <= 0 || frozen_) continue;
    for (size_t i = 1; i < sockets.size(); i += 2) {
      pollfd& near = sockets[i];
      pollfd& far = sockets[i + 1];
      if ((near.revents != 0 && !Forward(near.fd, far.fd, &bytes_from_clients_)) ||
          (far.revents != 0 && !Forward(far.fd, near.fd))) {
        close(near.fd);
        close(far.fd);
        near.fd = far.fd = -1;
      }
    }
    if (sockets[0].revents == 0) continue;
    ++connections_;
    const sockaddr_in target = Loopback(target_port);
    sockets.push_back({accept(listener, nullptr, nullptr), POLLIN});
    sockets.push_back({socket(AF_INET, SOCK_STREAM, 0), POLLIN});
    // If the target is down, this end is left to fail its first read, which closes both.
    std::ignore =
        connect(sockets.back().fd, reinterpret_cast<const sockaddr*>(&target), sizeof(target));
  }
  for (const pollfd& each : sockets) close(each.fd);
}

}  // namespace matlane
