#include "server/server.h"

#include "base/periodic.h"
#include "kernels/check/self_check.h"
#include "server/log.h"
#include "server/rpc/listener.h"
#include "server/rpc/methods.h"
#include "server/rpc/tensor_service.h"
#include "server/store/preloader.h"
#include "tensor/status.h"

namespace matlane::server {
namespace {

// How soon a changed file or a lapsed lease is noticed.
constexpr std::chrono::milliseconds kChoreInterval(500);

}  // namespace

// Destroyed from the bottom up.
struct Server::State {
  State(const Config& config, std::unique_ptr<kernels::Backend> device,
        std::function<void()> on_device_failure)
      : backend(std::move(device)),
        resources(config, *backend, MethodNames(), [this] { return pipeline.queue_depth(); }),
        pipeline(resources,
                 [this, notify = std::move(on_device_failure)] {
                   StopBeingReady();
                   notify();
                 }),
        service(resources, pipeline) {
    if (config.preload.empty()) return;
    preloader.emplace(
        config.preload, resources.store,
        std::make_shared<ResidentMemory>(*backend, resources.budget, resources.all_residents),
        resources.budget);
  }

  // Takes in what has changed of the token file and the preload folder.
  absl::Status Reload() {
    absl::Status status;
    const std::string& path = resources.config.token_file;
    if (const FileVersion version = VersionOf(path);
        !path.empty() && version != token_file_version) {
      token_file_version = version;
      const absl::StatusOr<std::vector<TeamRule>> rules = ReadTokenFile(path);
      status = WithContext("--token-file", rules.status());
      if (rules.ok()) {
        resources.teams.SetRules(*rules);
        Log(Level::kInfo, absl::StrCat("the token file has ", rules->size(), " teams"));
      }
    }
    const absl::StatusOr<bool> changed = preloader ? preloader->Refresh() : false;
    if (changed.value_or(false)) {
      Log(Level::kInfo,
          absl::StrCat(resources.store.PreloadedNames().size(), " tensors are preloaded"));
    }
    status.Update(WithContext("--preload", changed.status()));
    return status;
  }

  void StopBeingReady() {
    listener.health().StopServing();
    health_listener.health().StopServing();
  }

  std::unique_ptr<kernels::Backend> backend;
  Resources resources;
  Pipeline pipeline;
  TensorService service;
  std::optional<Preloader> preloader;
  std::optional<FileVersion> token_file_version;
  Listener health_listener;
  Listener listener;
  int metrics_port = 0;
  std::jthread reloader;
  std::jthread watchman;
};

absl::StatusOr<std::unique_ptr<Server>> Server::Start(const Config& config,
                                                      std::unique_ptr<kernels::Backend> backend,
                                                      std::function<void()> on_device_failure) {
  RETURN_IF_ERROR(WithContext("the device failed its self-check", kernels::SelfCheck(*backend)));
  auto state = std::make_unique<State>(config, std::move(backend), std::move(on_device_failure));
  State& s = *state;
  RETURN_IF_ERROR(s.Reload());
  if (config.metrics_listen != "off") {
    ASSIGN_OR_RETURN(s.metrics_port, s.resources.metrics.Serve(config.metrics_listen));
  }
  if (config.health_listen != "off") {
    RETURN_IF_ERROR(s.health_listener.ServeHealthAlone(config.health_listen));
    Log(Level::kInfo, "health checks on " + s.health_listener.address());
  }
  RETURN_IF_ERROR(s.listener.Serve(s.resources, s.service, [&s] { s.pipeline.Start(); }));

  s.watchman = RunPeriodically(std::min<Clock::duration>(kChoreInterval, config.lease / 4), [&s] {
    s.resources.store.ReleaseLapsed();
    s.pipeline.CheckDevice().IgnoreError();
  });
  s.reloader = RunPeriodically(kChoreInterval, [&s] {
    const absl::Status status = s.Reload();
    if (status.ok()) return;
    ++s.resources.reload_failures;
    Log(Level::kError, absl::StrCat("keeping what was loaded before: ", status.message()));
  });
  return std::unique_ptr<Server>(new Server(std::move(state)));
}

Server::Server(std::unique_ptr<State> state) : state_(std::move(state)) {}

Server::~Server() {
  const Config& config = state_->resources.config;
  state_->StopBeingReady();
  if (device_health().ok()) std::this_thread::sleep_for(config.shutdown_grace);
  state_->service.Drain();
  state_->listener.Stop(config.drain_timeout);
}

const std::string& Server::address() const { return state_->listener.address(); }

int Server::metrics_port() const { return state_->metrics_port; }

absl::Status Server::device_health() const { return state_->backend->health(); }

}  // namespace matlane::server
