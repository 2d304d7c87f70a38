#ifndef MATLANE_SERVER_METRICS_H_
#define MATLANE_SERVER_METRICS_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace matlane::server {

struct TeamLevels {
  std::string name;
  int64_t memory_in_use = 0;
  int64_t memory_quota = 0;
  double compute_seconds = 0;
  // By status code.
  std::vector<int64_t> calls;
};

// What is measured when the metrics are scraped.
struct Levels {
  int64_t queue_depth = 0;
  int64_t memory_in_use = 0;
  int64_t memory_limit = 0;
  int64_t device_memory_in_use = 0;
  int64_t device_memory_limit = 0;
  int64_t resident_tensors = 0;
  int64_t resident_bytes = 0;
  int64_t resident_limit = 0;
  int64_t lapsed_leases = 0;
  int64_t reload_failures = 0;
  std::vector<TeamLevels> teams;
};

// The server's Prometheus metrics. `op` is an index into the operators' names. Thread-safe.
class Metrics {
 public:
  Metrics(const std::vector<std::string>& operators, std::function<Levels()> read_levels);
  ~Metrics();

  // Serves /metrics at HOST:PORT, and gives the port.
  absl::StatusOr<int> Serve(const std::string& address);
  // After this, read_levels is not called again.
  void StopServing();

  void CountCall(int op, absl::StatusCode code);
  void ObserveTimes(int op, double queue_seconds, double compute_seconds);
  void ObserveBatch(int64_t size);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace matlane::server

#endif  // MATLANE_SERVER_METRICS_H_
