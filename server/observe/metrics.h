#ifndef MATLANE_SERVER_OBSERVE_METRICS_H_
#define MATLANE_SERVER_OBSERVE_METRICS_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "kernels/gpu_backend.h"
#include "server/observe/program_usage.h"

namespace matlane::server {

struct TeamLevels {
  std::string name;
  int64_t memory_in_use = 0;
  int64_t memory_quota = 0;
  double compute_seconds = 0;
  // By status code.
  std::vector<int64_t> calls;
  int64_t program_cache_bytes = 0;
  int64_t reused_runs = 0;
  int64_t lowered_runs = 0;
};

// What is measured when the metrics are scraped.
struct Levels {
  int64_t device_queue_depth = 0;
  int64_t host_queue_depth = 0;
  int64_t memory_in_use = 0;
  int64_t memory_limit = 0;
  int64_t device_memory_in_use = 0;
  int64_t device_memory_limit = 0;
  int64_t resident_tensors = 0;
  int64_t resident_bytes = 0;
  int64_t packed_weight_bytes = 0;
  int64_t resident_limit = 0;
  int64_t lapsed_leases = 0;
  std::vector<TeamLevels> teams;
};

struct PortLevels {
  std::string name;
  int64_t connections = 0;
  int64_t connection_limit = 0;
  int64_t dropped_silent = 0;
  int64_t dropped_idle = 0;
  int64_t refused = 0;
};

struct ReloadLevels {
  std::string source;
  bool failing = false;
  int64_t failures = 0;
};

// Likewise, of what lies around the calls.
struct ServerLevels {
  bool healthy = true;
  std::vector<PortLevels> ports;
  std::vector<ReloadLevels> reloads;
  std::vector<kernels::RouteStats> routes;
  kernels::GpuStats gpu;
  std::vector<ProgramLevels> programs;
};

// The server's Prometheus metrics. `op` is an index into the operators' names. Thread-safe.
class Metrics {
 public:
  Metrics(const std::vector<std::string>& operators, std::function<Levels()> read_levels);
  ~Metrics();

  // All of them, in Prometheus's text format.
  std::string Render(const ServerLevels& server) const;

  void CountCall(int op, absl::StatusCode code);
  void ObserveTimes(int op, double queue_seconds, double compute_seconds);
  void ObserveBatch(int64_t size);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace matlane::server

#endif  // MATLANE_SERVER_OBSERVE_METRICS_H_
