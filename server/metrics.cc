#include "server/metrics.h"

#include <prometheus/counter.h>
#include <prometheus/exposer.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>

#include "absl/strings/str_cat.h"

namespace matlane::server {
namespace {

const prometheus::Histogram::BucketBoundaries kSecondsBuckets = {
    1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30};
const prometheus::Histogram::BucketBoundaries kBatchBuckets = {1,  2,   4,   8,   16,  32,
                                                               64, 128, 256, 512, 1024};

class LevelGauges final : public prometheus::Collectable {
 public:
  explicit LevelGauges(std::function<Levels()> read) : read_(std::move(read)) {}

  std::vector<prometheus::MetricFamily> Collect() const override {
    const Levels levels = read_();
    const auto gauge = [](int64_t value, const char* memory = nullptr) {
      prometheus::ClientMetric metric;
      metric.gauge.value = static_cast<double>(value);
      if (memory != nullptr) metric.label = {{"memory", memory}};
      return metric;
    };
    constexpr auto kGauge = prometheus::MetricType::Gauge;
    return {{"matlane_queue_depth",
             "Calls waiting for the device.",
             kGauge,
             {gauge(levels.queue_depth)}},
            {"matlane_memory_in_use_bytes",
             "Memory reserved for calls.",
             kGauge,
             {gauge(levels.memory_in_use, "host"), gauge(levels.device_memory_in_use, "device")}},
            {"matlane_memory_limit_bytes",
             "The memory that calls may reserve.",
             kGauge,
             {gauge(levels.memory_limit, "host"), gauge(levels.device_memory_limit, "device")}}};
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
  std::shared_ptr<LevelGauges> levels;
  std::unique_ptr<prometheus::Exposer> exposer;
};

Metrics::Metrics(const std::vector<std::string>& operators, std::function<Levels()> read_levels)
    : state_(std::make_unique<State>()) {
  auto& queue = state_->Histograms("matlane_queue_seconds", "Time a call waited for the device.");
  auto& compute = state_->Histograms("matlane_compute_seconds", "Time a call's batch took.");
  for (const std::string& op : operators) {
    state_->operators.push_back({op, state_->Calls(op, absl::StatusCode::kOk),
                                 queue.Add({{"operator", op}}, kSecondsBuckets),
                                 compute.Add({{"operator", op}}, kSecondsBuckets)});
  }
  state_->levels = std::make_shared<LevelGauges>(std::move(read_levels));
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

void Metrics::StopServing() { state_->exposer.reset(); }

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
