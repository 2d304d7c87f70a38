#include "server/run_server.h"

#include <semaphore.h>
#include <spdlog/spdlog.h>

#include <csignal>

#include "server/server.h"
#include "tensor/sizes.h"

namespace matlane::server {
namespace {

// sem_post is one of the few things that a signal handler may call.
sem_t stop_requested;

void RequestStop(int /*signal*/ = 0) { sem_post(&stop_requested); }

}  // namespace

int RunServer(const Config& config, std::unique_ptr<kernels::Backend> backend) {
  sem_init(&stop_requested, 0, 0);
  std::signal(SIGINT, RequestStop);
  std::signal(SIGTERM, RequestStop);

  spdlog::info("device: {} ({}); host memory limit {}", backend->info().backend,
               backend->info().description, FormatBytes(config.memory_limit));
  const auto server = Server::Start(config, std::move(backend), [] { RequestStop(); });
  if (!server.ok()) {
    spdlog::critical("{}", std::string(server.status().message()));
    return 1;
  }
  if (const int port = (*server)->metrics_port()) spdlog::info("metrics on port {}", port);
  spdlog::info("listening on {}", (*server)->address());

  while (sem_wait(&stop_requested) != 0) continue;
  const absl::Status health = (*server)->device_health();
  if (health.ok()) {
    spdlog::info("stopping");
    return 0;
  }
  spdlog::critical("stopping, as the device has failed: {}", std::string(health.message()));
  return 1;
}

}  // namespace matlane::server
