#include "server/run_server.h"

#include <semaphore.h>
#include <unistd.h>

#include <csignal>
#include <fstream>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "base/periodic.h"
#include "server/log.h"
#include "server/server.h"
#include "tensor/allocator.h"
#include "tensor/sizes.h"

namespace matlane::server {
namespace {

// sem_post is one of the few things that a signal handler may call.
sem_t stop_requested;

void RequestStop(int /*signal*/ = 0) { sem_post(&stop_requested); }

int64_t ResidentBytes() {
  int64_t virtual_pages = 0;
  int64_t resident_pages = 0;
  std::ifstream("/proc/self/statm") >> virtual_pages >> resident_pages;
  return resident_pages * getpagesize();
}

void WarnIfExposed(const Config& config) {
  for (const char* local : {"127.", "[::1]:", "localhost:", "unix:"}) {
    if (absl::StartsWith(config.listen, local)) return;
  }
  if (config.token_file.empty() && config.tls_client_ca.empty()) {
    Log(Level::kWarning, "anyone who can reach " + config.listen +
                             " may use this server: set --token-file or --tls-client-ca");
  } else if (config.tls_cert.empty()) {
    Log(Level::kWarning,
        "tokens and tensors cross the network in the clear: set --tls-cert and --tls-key");
  }
}

}  // namespace

int RunServer(const Config& config, std::unique_ptr<kernels::Backend> backend) {
  sem_init(&stop_requested, 0, 0);
  std::signal(SIGINT, RequestStop);
  std::signal(SIGTERM, RequestStop);

  Log(Level::kInfo,
      absl::StrCat("device: ", backend->info().backend, " (", backend->info().description,
                   "); host memory limit ", FormatBytes(config.memory_limit)));
  WarnIfExposed(config);
  const auto server = Server::Start(config, std::move(backend), [] { RequestStop(); });
  if (!server.ok()) {
    Log(Level::kCritical, std::string(server.status().message()));
    return 1;
  }
  if (const int port = (*server)->metrics_port())
    Log(Level::kInfo, absl::StrCat("metrics on port ", port));
  Log(Level::kInfo, "listening on " + (*server)->address());

  // The allocator keeps freed memory for each thread that has used it, which the budget does not
  // see.
  const int64_t most_resident = SatAdd(ResidentBytes(), config.memory_limit);
  const std::jthread trimmer = RunPeriodically(std::chrono::milliseconds(100), [=] {
    if (ResidentBytes() > most_resident) ReleasePooledMemory();
  });

  while (sem_wait(&stop_requested) != 0) continue;
  const absl::Status health = (*server)->device_health();
  if (health.ok()) {
    Log(Level::kInfo, "stopping");
    return 0;
  }
  Log(Level::kCritical, absl::StrCat("stopping, as the device has failed: ", health.message()));
  return 1;
}

}  // namespace matlane::server
