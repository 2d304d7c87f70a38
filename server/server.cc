#include "server/server.h"

#include <sys/resource.h>

#include <map>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/periodic.h"
#include "base/status.h"
#include "kernels/check/self_check.h"
#include "server/access/tls_reloader.h"
#include "server/access/token_reloader.h"
#include "server/call/methods.h"
#include "server/call/preloaded_program.h"
#include "server/lane/lanes.h"
#include "server/observe/log.h"
#include "server/observe/metrics_protocol.h"
#include "server/observe/reload_status.h"
#include "server/observe/watchdog.h"
#include "server/rpc/inference/inference_service.h"
#include "server/rpc/listener.h"
#include "server/rpc/tensor_service.h"
#include "server/store/preloader.h"

namespace matlane::server {
namespace {

using namespace std::chrono_literals;

// How soon a changed file is noticed.
constexpr std::chrono::milliseconds kChoreInterval = 500ms;
constexpr auto kTokenInterval = 250ms;

// The most connections to each of the ports for health checks and metrics.
constexpr int kSideConnections = 64;

// `wanted`, or this share of the process's descriptors if that is less. Files and the GPU's driver
// need what the shares leave.
int WithinDescriptors(int wanted, double share) {
  rlimit limit = {.rlim_cur = RLIM_INFINITY};
  getrlimit(RLIMIT_NOFILE, &limit);
  return static_cast<int>(std::min<double>(std::max(limit.rlim_cur * share, 1.0), wanted));
}

}  // namespace

// Destroyed from the bottom up.
struct Server::State {
  State(const Config& config, std::unique_ptr<kernels::Backend> device,
        std::function<void()> on_device_failure)
      : backend(std::move(device)),
        resources(config, *backend, MethodNames(),
                  [this] { return pipeline.device_queue_depth(); }),
        pipeline(resources,
                 [this, notify = std::move(on_device_failure)] {
                   StopBeingReady();
                   notify();
                 }),
        // Each takes up to two descriptors.
        lanes(resources, pipeline, WithinDescriptors(config.max_lanes, 1.0 / 16)),
        service(resources, pipeline, lanes),
        inference(resources, pipeline, [this] { return listener.health().condition(); }) {}

  absl::Status LoadFiles() {
    const Config& config = resources.config;
    if (!config.token_file.empty()) {
      RETURN_IF_ERROR(tokens.emplace(config.token_file, resources.teams).Reload());
    }
    if (!config.tls_cert.empty() || !config.tls_key.empty() || !config.tls_client_ca.empty()) {
      RETURN_IF_ERROR(tls.emplace(config).Reload());
    }
    if (config.preload.empty()) return absl::OkStatus();
    preloader.emplace(config.preload, resources.store, *backend, resources.budget,
                      resources.all_residents);
    RETURN_IF_ERROR(WithContext("--preload", preloader->Start()));
    FollowPrograms();
    return absl::OkStatus();
  }

  void FollowPrograms() {
    const PreloadedPrograms& programs = resources.store.programs();
    std::map<std::string, std::string> versions;
    for (const std::string& name : programs.Names()) {
      if (const auto program = programs.Find(name); program.ok())
        versions[name] = (*program)->version;
    }
    resources.program_usage.Follow(versions);
  }

  // Nothing is served, and so no probe passes, until every address has been had.
  absl::Status Listen() {
    const Config& config = resources.config;
    const int connections = WithinDescriptors(config.max_connections, 3.0 / 4);
    const int side_connections = WithinDescriptors(kSideConnections, 1.0 / 32);
    RETURN_IF_ERROR(WithContext("cannot listen on " + config.listen,
                                listener.Open(config.listen, connections)));
    if (connections < config.max_connections) {
      Log(Level::kInfo, absl::StrCat("the descriptor limit allows ", connections, " connections"));
    }
    acceptors = {&listener.acceptor()};
    const bool serves_health = config.health_listen != "off";
    if (serves_health) {
      RETURN_IF_ERROR(WithContext("cannot serve health checks on " + config.health_listen,
                                  health_listener.Open(config.health_listen, side_connections)));
      acceptors.push_back(&health_listener.acceptor());
    }
    if (config.metrics_listen != "off") {
      RETURN_IF_ERROR(WithContext(absl::StrCat("cannot serve metrics on ", config.metrics_listen,
                                               " (--metrics-listen, which may be 'off')"),
                                  metrics_acceptor.Open(config.metrics_listen, side_connections)));
      acceptors.push_back(&metrics_acceptor);
      metrics_acceptor.Start(
          MetricsProtocol([this] { return resources.metrics.Render(levels()); }));
    }
    RETURN_IF_ERROR(listener.Serve(resources, {&service, &inference},
                                   tls ? tls->Credentials() : grpc::InsecureServerCredentials(),
                                   [this] { pipeline.Start(); }));
    if (!serves_health) return absl::OkStatus();
    Log(Level::kInfo, "health checks on " + health_listener.acceptor().address());
    return health_listener.ServeHealthAlone();
  }

  // Each has a thread of its own, so that a slow file holds up no other's.
  void StartChores() {
    const auto repeat = [this](Clock::duration interval, std::function<void()> chore) {
      chores.push_back(RunPeriodically(interval, std::move(chore)));
    };
    if (tokens) repeat(kTokenInterval, [this] { token_status.Report(tokens->Reload()); });
    if (tls) repeat(kChoreInterval, [this] { tls_status.Report(tls->Reload()); });
    if (preloader) {
      repeat(kChoreInterval, [this] {
        preload_status.Report(WithContext("--preload", preloader->Refresh(stopping.get_token())));
        FollowPrograms();
      });
    }
    repeat(resources.store.sweep_interval(), [this] {
      resources.store.ReleaseLapsed();
      pipeline.CheckDevice().IgnoreError();
      LogRouteRefusals();
      LogMeasuredChoices();
      housekeeping_pulse.Beat();
    });
    if (gpu != nullptr) repeat(kChoreInterval, [this] { resources.teams.DropUnusedMemory(); });
    WatchParts();
    repeat(Watchdog::kInterval, [this] {
      if (tokens) tokens_stopped = tokens->Age(Watchdog::kInterval);
      healthy = watchdog.Check();
      listener.health().SetHealthy(healthy);
      health_listener.health().SetHealthy(healthy);
    });
  }

  void WatchParts() {
    const Clock::duration patience = resources.config.thread_patience;
    watchdog.Watch("accepting connections", patience,
                   [this] { return listener.acceptor().Advanced(); });
    watchdog.Watch("network threads", patience, [this] { return listener.PollersAdvanced(); });
    watchdog.Watch("lane threads", patience, [this] { return lanes.Advanced(); });
    watchdog.Watch("timers", patience, [this] {
      timer_probe.Set(Clock::now());
      return timer_pulse.Take();
    });
    watchdog.Watch("leases and device checks", patience,
                   [this] { return housekeeping_pulse.Take(); });
    watchdog.Watch("workers", resources.config.worker_patience,
                   [this] { return pipeline.Advanced(); });
    if (!tls) return;
    watchdog.Watch("the TLS certificate", {},
                   [this] { return std::time(nullptr) <= tls->expiry(); });
  }

  void LogRouteRefusals() {
    for (const kernels::RouteStats& route : backend->routes()) {
      if (std::exchange(refusals_logged[route.name], route.refusals) == route.refusals) continue;
      Log(Level::kWarning, absl::StrCat("route ", route.name, " was refused (", route.refusals,
                                        " times in all): ", route.last_refusal,
                                        route.enabled ? "" : "; it is switched off"));
    }
  }

  kernels::GpuStats gpu_stats() const {
    return gpu != nullptr ? gpu->stats() : kernels::GpuStats();
  }

  void LogMeasuredChoices() {
    for (const kernels::MeasuredChoice& choice : gpu_stats().latest_choices) {
      if (choice.number <= choices_logged) continue;
      choices_logged = choice.number;
      const auto format = [](std::string* out, const kernels::MeasuredChoice::Timing& timing) {
        absl::StrAppendFormat(out, "%s %.1f us", timing.route, timing.seconds * 1e6);
      };
      Log(Level::kInfo,
          absl::StrCat("route ", choice.timings[0].route, " is the fastest for a ", choice.step,
                       ": ", absl::StrJoin(choice.timings, ", ", format)));
    }
  }

  ServerLevels levels() const {
    ServerLevels levels = {
        .healthy = healthy,
        .reloads = {token_status.levels(), tls_status.levels(), preload_status.levels()},
        .routes = backend->routes(),
        .gpu = gpu_stats(),
        .programs = resources.program_usage.All()};
    // A read that hangs reports nothing.
    levels.reloads.front().failing |= tokens_stopped;
    for (const Acceptor* acceptor : acceptors) levels.ports.push_back(acceptor->levels());
    levels.ports.push_back(lanes.levels());
    return levels;
  }

  void StopBeingReady() {
    listener.health().StopServing();
    health_listener.health().StopServing();
  }

  std::unique_ptr<kernels::Backend> backend;
  const kernels::GpuBackend* const gpu = kernels::GpuBackend::From(*backend);
  Resources resources;
  Pipeline pipeline;
  Lanes lanes;
  TensorService service;
  InferenceService inference;

  std::optional<TokenReloader> tokens;
  std::optional<TlsReloader> tls;
  std::optional<Preloader> preloader;
  std::stop_source stopping;
  ReloadStatus token_status{"tokens"};
  ReloadStatus tls_status{"tls"};
  ReloadStatus preload_status{"preload"};
  std::atomic<bool> tokens_stopped = false;
  std::map<std::string, int64_t> refusals_logged;
  int64_t choices_logged = 0;

  Watchdog watchdog;
  std::atomic<bool> healthy = true;
  Pulse housekeeping_pulse;
  Pulse timer_pulse;
  Timer timer_probe{resources.timers, [this] { timer_pulse.Beat(); }};

  Listener health_listener{"health"};
  Listener listener{"calls"};
  // Those that are open.
  std::vector<const Acceptor*> acceptors;
  Acceptor metrics_acceptor{"metrics"};
  std::vector<std::jthread> chores;
};

absl::StatusOr<std::unique_ptr<Server>> Server::Start(const Config& config,
                                                      std::unique_ptr<kernels::Backend> backend,
                                                      std::function<void()> on_device_failure) {
  RETURN_IF_ERROR(WithContext("the device failed its self-check", kernels::SelfCheck(*backend)));
  auto state = std::make_unique<State>(config, std::move(backend), std::move(on_device_failure));
  state->LogRouteRefusals();
  RETURN_IF_ERROR(state->LoadFiles());
  // The file may have changed during a long preload.
  if (state->tokens) RETURN_IF_ERROR(state->tokens->Reload());
  RETURN_IF_ERROR(state->Listen());
  state->StartChores();
  return std::unique_ptr<Server>(new Server(std::move(state)));
}

Server::Server(std::unique_ptr<State> state) : state_(std::move(state)) {}

Server::~Server() {
  const Config& config = state_->resources.config;
  state_->StopBeingReady();
  if (device_health().ok()) std::this_thread::sleep_for(config.shutdown_grace);
  state_->stopping.request_stop();
  const Clock::time_point deadline = After(config.drain_timeout);
  state_->service.Drain();
  state_->inference.Drain();
  state_->lanes.Drain();
  state_->listener.Stop(config.drain_timeout);
  state_->lanes.Stop(deadline);
}

const std::string& Server::address() const { return state_->listener.acceptor().address(); }

int Server::metrics_port() const { return state_->metrics_acceptor.port(); }

absl::Status Server::device_health() const { return state_->backend->health(); }

}  // namespace matlane::server
