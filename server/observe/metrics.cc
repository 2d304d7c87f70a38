#include "server/observe/metrics.h"

#include <prometheus/counter.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include <cmath>
#include <span>

#include "absl/strings/match.h"

namespace matlane::server {
namespace {

const prometheus::Histogram::BucketBoundaries kSecondsBuckets = {
    1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30};
const prometheus::Histogram::BucketBoundaries kBatchBuckets = {1,  2,   4,   8,   16,  32,
                                                               64, 128, 256, 512, 1024};

struct Families {
  // A counter if its name says so, and otherwise a gauge.
  void Family(const char* name, const char* help) {
    const bool counts = absl::EndsWith(name, "_total");
    all.push_back(
        {name, help, counts ? prometheus::MetricType::Counter : prometheus::MetricType::Gauge});
  }

  // Of the last family.
  void Sample(double value, std::vector<prometheus::ClientMetric::Label> labels = {}) {
    prometheus::ClientMetric& metric = all.back().metric.emplace_back();
    metric.gauge.value = metric.counter.value = value;
    metric.label = std::move(labels);
  }

  // Likewise, one for OK and one for each other status code that calls have had.
  void Calls(std::span<const int64_t> by_code, const prometheus::ClientMetric::Label& whose) {
    for (size_t code = 0; code < by_code.size(); ++code) {
      if (code != 0 && by_code[code] == 0) continue;
      Sample(by_code[code],
             {{"status", absl::StatusCodeToString(static_cast<absl::StatusCode>(code))}, whose});
    }
  }

  std::vector<prometheus::MetricFamily> all;
};

void Add(const Levels& levels, Families& out) {
  out.Family("matlane_queue_depth",
             "Calls and tasks that wait for the device or for a host thread.");
  out.Sample(levels.device_queue_depth + levels.host_queue_depth);
  out.Family("matlane_device_queue_depth", "Those of them that wait for the device.");
  out.Sample(levels.device_queue_depth);
  out.Family("matlane_memory_in_use_bytes",
             "Memory reserved for calls, programs and resident tensors.");
  out.Sample(levels.memory_in_use, {{"memory", "host"}});
  out.Sample(levels.device_memory_in_use, {{"memory", "device"}});
  out.Family("matlane_memory_limit_bytes", "The memory that may be reserved.");
  out.Sample(levels.memory_limit, {{"memory", "host"}});
  out.Sample(levels.device_memory_limit, {{"memory", "device"}});
  out.Family("matlane_resident_tensors", "Handles and preloaded tensors.");
  out.Sample(levels.resident_tensors);
  out.Family("matlane_resident_bytes", "Host memory that resident tensors are charged.");
  out.Sample(levels.resident_bytes);
  out.Family("matlane_packed_weight_bytes",
             "Host memory for packed weights and schedules, which give way to anything else.");
  out.Sample(levels.packed_weight_bytes);
  out.Family("matlane_resident_limit_bytes", "The host memory that resident tensors may take.");
  out.Sample(levels.resident_limit);
  out.Family("matlane_lapsed_leases_total", "Tensors released because nobody renewed them.");
  out.Sample(levels.lapsed_leases);

  out.Family("matlane_team_memory_in_use_bytes", "Memory that counts towards a team's quota.");
  for (const TeamLevels& team : levels.teams) out.Sample(team.memory_in_use, {{"team", team.name}});
  out.Family("matlane_team_memory_quota_bytes", "The memory that a team may reserve.");
  for (const TeamLevels& team : levels.teams) out.Sample(team.memory_quota, {{"team", team.name}});
  out.Family("matlane_team_compute_seconds_total",
             "The time that a team has had on the device and on host threads.");
  for (const TeamLevels& team : levels.teams)
    out.Sample(team.compute_seconds, {{"team", team.name}});
  out.Family("matlane_team_program_cache_bytes", "Memory that a team's prepared programs hold.");
  for (const TeamLevels& team : levels.teams)
    out.Sample(team.program_cache_bytes, {{"team", team.name}});
  out.Family("matlane_team_program_runs_total",
             "A team's runs of programs, by where their graph came from.");
  for (const TeamLevels& team : levels.teams) {
    out.Sample(team.reused_runs, {{"graph", "cached"}, {"team", team.name}});
    out.Sample(team.lowered_runs, {{"graph", "lowered"}, {"team", team.name}});
  }
  out.Family("matlane_team_calls_total", "A team's finished calls, by gRPC status.");
  for (const TeamLevels& team : levels.teams) out.Calls(team.calls, {"team", team.name});
}

void Add(const std::vector<ProgramLevels>& programs, Families& out) {
  out.Family("matlane_program_info", "1 for the version at which a preloaded program is.");
  for (const ProgramLevels& program : programs) {
    if (program.version.empty()) continue;
    out.Sample(1, {{"program", program.name}, {"version", program.version}});
  }
  out.Family("matlane_program_calls_total",
             "Finished runs of a preloaded program, by gRPC status.");
  for (const ProgramLevels& program : programs) out.Calls(program.calls, {"program", program.name});
  out.Family("matlane_program_batches_total", "The batches that its successful runs formed.");
  for (const ProgramLevels& program : programs)
    out.Sample(program.batches, {{"program", program.name}});
  out.Family("matlane_program_compute_seconds_total", "The time that they had on the device.");
  for (const ProgramLevels& program : programs)
    out.Sample(program.compute_seconds, {{"program", program.name}});

  out.Family("matlane_program_run_seconds", "Time a successful run spent queued and in its batch.");
  out.all.back().type = prometheus::MetricType::Histogram;
  const auto& bounds = ProgramLevels::kSecondsBounds;
  for (const ProgramLevels& program : programs) {
    out.Sample(0, {{"program", program.name}});
    prometheus::ClientMetric::Histogram& histogram = out.all.back().metric.back().histogram;
    histogram.sample_sum = program.seconds;
    for (size_t i = 0; i <= bounds.size(); ++i) {
      histogram.sample_count += program.runs_by_seconds[i];
      histogram.bucket.push_back(
          {histogram.sample_count, i < bounds.size() ? bounds[i] : HUGE_VAL});
    }
  }
}

void Add(const ServerLevels& levels, Families& out) {
  Add(levels.programs, out);

  out.Family("matlane_healthy", "0 while a fault makes health checks answer NOT_SERVING.");
  out.Sample(levels.healthy);

  out.Family("matlane_connections", "Open connections.");
  for (const PortLevels& port : levels.ports) out.Sample(port.connections, {{"port", port.name}});
  out.Family("matlane_connections_limit", "The connections that may be open.");
  for (const PortLevels& port : levels.ports)
    out.Sample(port.connection_limit, {{"port", port.name}});
  out.Family("matlane_connections_dropped_total", "Connections closed as silent, idle or surplus.");
  for (const PortLevels& port : levels.ports) {
    out.Sample(port.dropped_silent, {{"port", port.name}, {"reason", "silent"}});
    out.Sample(port.dropped_idle, {{"port", port.name}, {"reason", "idle"}});
    out.Sample(port.refused, {{"port", port.name}, {"reason", "full"}});
  }

  out.Family("matlane_reload_failing", "1 while a token, TLS or preload file cannot be used.");
  int64_t failures = 0;
  for (const ReloadLevels& reload : levels.reloads) {
    out.Sample(reload.failing, {{"source", reload.source}});
    failures += reload.failures;
  }
  out.Family("matlane_reload_failures_total", "Times that such a file could not be used.");
  out.Sample(failures);

  if (levels.routes.empty()) return;
  out.Family("matlane_route_launches_total", "Launches by each of the GPU's routes.");
  for (const auto& route : levels.routes) out.Sample(route.launches, {{"route", route.name}});
  out.Family("matlane_route_refusals_total", "Launches that a route's library refused.");
  for (const auto& route : levels.routes) out.Sample(route.refusals, {{"route", route.name}});
  out.Family("matlane_route_enabled", "0 once a route is switched off.");
  for (const auto& route : levels.routes) out.Sample(route.enabled, {{"route", route.name}});
  out.Family("matlane_route_choices_total", "Times that a route was measured as the fastest.");
  for (const auto& [route, times] : levels.gpu.times_chosen) out.Sample(times, {{"route", route}});
  out.Family("matlane_route_plans_total", "The GPU's batches, by where their plan came from.");
  out.Sample(levels.gpu.plans_made, {{"plan", "made"}});
  out.Sample(levels.gpu.plans_reused, {{"plan", "reused"}});
}

struct OperatorMetrics {
  std::string name;
  prometheus::Counter& ok_calls;
  prometheus::Histogram& queue_seconds;
  prometheus::Histogram& compute_seconds;
};

}  // namespace

struct Metrics::State {
  prometheus::Family<prometheus::Histogram>& Histograms(const char* name, const char* help) const {
    return prometheus::BuildHistogram().Name(name).Help(help).Register(*registry);
  }

  prometheus::Counter& Calls(const std::string& op, absl::StatusCode code) {
    return calls.Add({{"operator", op}, {"status", absl::StatusCodeToString(code)}});
  }

  std::shared_ptr<prometheus::Registry> registry = std::make_shared<prometheus::Registry>();
  prometheus::Family<prometheus::Counter>& calls = prometheus::BuildCounter()
                                                       .Name("matlane_calls_total")
                                                       .Help("Finished calls, by gRPC status.")
                                                       .Register(*registry);
  prometheus::Histogram& batch_size =
      Histograms("matlane_batch_size", "Calls in each batch.").Add({}, kBatchBuckets);
  std::vector<OperatorMetrics> operators;
  std::function<Levels()> read_levels;
};

Metrics::Metrics(const std::vector<std::string>& operators, std::function<Levels()> read_levels)
    : state_(std::make_unique<State>()) {
  auto& queue = state_->Histograms("matlane_queue_seconds", "Time a call waited for the device.");
  auto& compute = state_->Histograms("matlane_compute_seconds", "Time a call's batch took.");
  for (const std::string& op : operators) {
    // A rate misses the first event of a series that did not exist before it.
    for (const auto code : {absl::StatusCode::kInternal, absl::StatusCode::kUnavailable,
                            absl::StatusCode::kResourceExhausted}) {
      state_->Calls(op, code);
    }
    state_->operators.push_back({op, state_->Calls(op, absl::StatusCode::kOk),
                                 queue.Add({{"operator", op}}, kSecondsBuckets),
                                 compute.Add({{"operator", op}}, kSecondsBuckets)});
  }
  state_->read_levels = std::move(read_levels);
}

Metrics::~Metrics() = default;

std::string Metrics::Render(const ServerLevels& server) const {
  Families families = {state_->registry->Collect()};
  Add(state_->read_levels(), families);
  Add(server, families);
  return prometheus::TextSerializer().Serialize(families.all);
}

void Metrics::CountCall(int op, absl::StatusCode code) {
  const OperatorMetrics& metrics = state_->operators[op];
  (code == absl::StatusCode::kOk ? metrics.ok_calls : state_->Calls(metrics.name, code))
      .Increment();
}

void Metrics::ObserveTimes(int op, double queue_seconds, double compute_seconds) {
  state_->operators[op].queue_seconds.Observe(queue_seconds);
  state_->operators[op].compute_seconds.Observe(compute_seconds);
}

void Metrics::ObserveBatch(int64_t size) { state_->batch_size.Observe(static_cast<double>(size)); }

}  // namespace matlane::server
