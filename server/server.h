#ifndef MATLANE_SERVER_SERVER_H_
#define MATLANE_SERVER_SERVER_H_

#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "kernels/backend.h"
#include "server/config.h"

namespace matlane::server {

// A running server: the tensor service, health, reflection and metrics, on one backend.
class Server {
 public:
  // Checks the backend against the reference, then listens. If the device fails for good, the
  // server turns NOT_SERVING, fails its calls, and calls `on_device_failure`, which must not block.
  static absl::StatusOr<std::unique_ptr<Server>> Start(
      const Config& config, std::unique_ptr<kernels::Backend> backend,
      std::function<void()> on_device_failure = [] {});

  // Turns NOT_SERVING, serves on for the shutdown grace, then stops accepting calls, and gives
  // those under way the drain timeout before cancelling them.
  ~Server();

  // Where clients reach it, with the port that was picked.
  const std::string& address() const;
  // 0 if metrics are off, or on a Unix socket.
  int metrics_port() const;
  absl::Status device_health() const;

 private:
  struct State;
  explicit Server(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace matlane::server

#endif  // MATLANE_SERVER_SERVER_H_
