#include "server/metrics.h"

#include <prometheus/counter.h>
#include <prometheus/exposer.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>

#include <thread>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace matlane::server {
namespace {

const prometheus::Histogram::BucketBoundaries kSecondsBuckets = {
    1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30};
const prometheus::Histogram::BucketBoundaries kBatchBuckets = {1,  2,   4,   8,   16,  32,
                                                               64, 128, 256, 512, 1024};

class LevelMetrics final : public prometheus::Collectable {
 public:
  explicit LevelMetrics(std::function<Levels()> read) : read_(std::move(read)) {}

  std::vector<prometheus::MetricFamily> Collect() const override {
    const Levels levels = read_();
    std::vector<prometheus::MetricFamily> families;
    const auto family = [&](const char* name, const char* help) {
      const bool counts = absl::EndsWith(name, "_total");
      families.push_back(
          {name, help, counts ? prometheus::MetricType::Counter : prometheus::MetricType::Gauge});
    };
    const auto sample = [&](double value,
                            std::vector<prometheus::ClientMetric::Label> labels = {}) {
      prometheus::ClientMetric& metric = families.back().metric.emplace_back();
      metric.gauge.value = metric.counter.value = value;
      metric.label = std::move(labels);
    };
    family("matlane_queue_depth", "Calls waiting for the device.");
    sample(levels.queue_depth);
    family("matlane_memory_in_use_bytes", "Memory reserved for calls and resident tensors.");
    sample(levels.memory_in_use, {{"memory", "host"}});
    sample(levels.device_memory_in_use, {{"memory", "device"}});
    family("matlane_memory_limit_bytes", "The memory that may be reserved.");
    sample(levels.memory_limit, {{"memory", "host"}});
    sample(levels.device_memory_limit, {{"memory", "device"}});
    family("matlane_resident_tensors", "Handles and preloaded tensors.");
    sample(levels.resident_tensors);
    family("matlane_resident_bytes", "Host memory that resident tensors are charged.");
    sample(levels.resident_bytes);
    family("matlane_resident_limit_bytes", "The host memory that resident tensors may take.");
    sample(levels.resident_limit);
    family("matlane_lapsed_leases_total", "Tensors released because nobody renewed them.");
    sample(levels.lapsed_leases);
    family("matlane_reload_failures_total",
           "Changed token or preload files that could not be used.");
    sample(levels.reload_failures);

    family("matlane_team_memory_in_use_bytes", "Host memory reserved for a team.");
    for (const TeamLevels& team : levels.teams) sample(team.memory_in_use, {{"team", team.name}});
    family("matlane_team_memory_quota_bytes", "The host memory that a team may reserve.");
    for (const TeamLevels& team : levels.teams) sample(team.memory_quota, {{"team", team.name}});
    family("matlane_team_compute_seconds_total", "A team's share of the time that batches took.");
    for (const TeamLevels& team : levels.teams) sample(team.compute_seconds, {{"team", team.name}});
    family("matlane_team_calls_total", "A team's finished calls, by gRPC status.");
    for (const TeamLevels& team : levels.teams) {
      for (size_t code = 0; code < team.calls.size(); ++code) {
        if (code != 0 && team.calls[code] == 0) continue;
        sample(team.calls[code],
               {{"status", absl::StatusCodeToString(static_cast<absl::StatusCode>(code))},
                {"team", team.name}});
      }
    }
    return families;
  }

 private:
  std::function<Levels()> read_;
};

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
  std::shared_ptr<LevelMetrics> levels;
  std::unique_ptr<prometheus::Exposer> exposer;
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
  state_->levels = std::make_shared<LevelMetrics>(std::move(read_levels));
}

Metrics::~Metrics() = default;

absl::StatusOr<int> Metrics::Serve(const std::string& address) {
  try {
    state_->exposer = std::make_unique<prometheus::Exposer>(address);
  } catch (const std::exception&) {
    return absl::UnavailableError(absl::StrCat(
        "cannot serve metrics on ", address,
        ": the address is in use or is not this machine's (--metrics-listen, which may be 'off')"));
  }
  state_->exposer->RegisterCollectable(state_->registry);
  state_->exposer->RegisterCollectable(state_->levels);
  return state_->exposer->GetListeningPorts().front();
}

void Metrics::StopServing() {
  if (state_->exposer == nullptr) return;
  // This waits for a scrape that is reading the levels.
  state_->exposer->RemoveCollectable(state_->levels);
  // CivetWeb looks for a stop only every two seconds, and nothing needs to wait for that.
  std::thread([exposer = std::move(state_->exposer)]() mutable { exposer.reset(); }).detach();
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
