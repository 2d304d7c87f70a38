#include "server/run_server.h"

#include <semaphore.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <fstream>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "base/allocator.h"
#include "base/periodic.h"
#include "server/observe/log.h"
#include "server/server.h"
#include "tensor/sizes.h"

namespace matlane::server {
namespace {

constexpr std::chrono::seconds kFailedDeviceExitTimeout(5);

// sem_post is one of the few things that a signal handler may call.
sem_t stop_requested;

void RequestStop(int /*signal*/ = 0) { sem_post(&stop_requested); }

int64_t ResidentBytes() {
  int64_t virtual_pages = 0;
  int64_t resident_pages = 0;
  std::ifstream("/proc/self/statm") >> virtual_pages >> resident_pages;
  return resident_pages * getpagesize();
}

// The usual soft limit of 1,024 is for programs that call select().
void RaiseDescriptorLimit() {
  rlimit limit = {};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

// A worker may be stuck for ever in a failed device's driver.
void StopOrExit(std::unique_ptr<Server> server) {
  const std::jthread deadline = RunPeriodically(kFailedDeviceExitTimeout, [] { std::_Exit(1); });
  server.reset();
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

int RunServer(const Config& config, std::unique_ptr<kernels::Backend> backend,
              const OnReady& on_ready) {
  sem_init(&stop_requested, 0, 0);
  std::signal(SIGINT, RequestStop);
  std::signal(SIGTERM, RequestStop);
  // Losing the log's reader must not end the server.
  std::signal(SIGPIPE, SIG_IGN);
  // Nor must a lane's memory file that is larger than `ulimit -f`.
  std::signal(SIGXFSZ, SIG_IGN);
  RaiseDescriptorLimit();

  Log(Level::kInfo,
      absl::StrCat("device: ", backend->info().backend, " (", backend->info().description,
                   "); host memory limit ", FormatBytes(config.memory_limit)));
  if (const int64_t available = AvailableMemory(); config.memory_limit > available) {
    Log(Level::kWarning, absl::StrCat("--memory-limit is more than the ", FormatBytes(available),
                                      " that the machine or the cgroup allows"));
  }
  WarnIfExposed(config);
  auto server = Server::Start(config, std::move(backend), [] { RequestStop(); });
  if (!server.ok()) {
    Log(Level::kCritical, std::string(server.status().message()));
    return 1;
  }
  if (const int port = (*server)->metrics_port())
    Log(Level::kInfo, absl::StrCat("metrics on port ", port));
  Log(Level::kInfo, "listening on " + (*server)->address());
  if (on_ready) on_ready((*server)->address());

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
  StopOrExit(*std::move(server));
  return 1;
}

}  // namespace matlane::server
