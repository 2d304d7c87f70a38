#ifndef MATLANE_SERVER_RUN_SERVER_H_
#define MATLANE_SERVER_RUN_SERVER_H_

#include <functional>
#include <memory>
#include <string>

#include "kernels/backend.h"
#include "server/config.h"

namespace matlane::server {

using OnReady = std::function<void(const std::string& address)>;

// Serves until SIGINT or SIGTERM, and returns the process's exit code: 0, or 1 if the server could
// not start or its device failed. It logs "listening on ADDRESS" once it is ready, and then calls
// `on_ready` if there is one.
int RunServer(const Config& config, std::unique_ptr<kernels::Backend> backend,
              const OnReady& on_ready = nullptr);

}  // namespace matlane::server

#endif  // MATLANE_SERVER_RUN_SERVER_H_
