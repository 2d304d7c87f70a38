// Times Matlane and its peers in turns.

#ifndef MATLANE_BENCH_SERVICE_CONTEST_H_
#define MATLANE_BENCH_SERVICE_CONTEST_H_

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace matlane::bench {

struct Settings {
  int rounds = 7;
  // How long a contender is under load in each round.
  double seconds = 0.4;
  int64_t transfer_bytes = 1 << 30;
  // Calls under way in the streamed row.
  int in_flight = 512;
  std::string python = "python3";
  // Print every contender, and not only the best peer.
  bool details = false;
};

// One turn. Times are for one call or transfer.
struct Sample {
  double seconds = 0;
  double client_cpu_seconds = 0;
  double server_cpu_seconds = 0;
  double batch_size = 0;
};

// Measures from its construction on.
class Stopwatch {
 public:
  explicit Stopwatch(pid_t server);
  Sample Per(int64_t calls) const;

 private:
  Sample Now() const;

  clockid_t server_clock_ = 0;
  Sample start_;
};

struct Contender {
  std::string name;
  // Checks its results too.
  std::function<absl::StatusOr<Sample>()> take_turn;
  // It does less work than Matlane must, so it gets a line of its own and is never the best peer.
  bool for_scale = false;
};

enum class Unit { kCallsPerSecond, kMicroseconds, kGigabytesPerSecond };

struct Row {
  std::string name;
  Unit unit;
  // The ratio that Matlane aims for.
  double target;
  // Starts the servers, which live as long as the contenders. Matlane comes first.
  absl::StatusOr<std::vector<Contender>> (*make)(const Settings&);
};

void PrintHeading();

// Gives every contender a turn to warm up and then one in each round, and prints the medians.
absl::Status RunRow(const Row& row, const Settings& settings);

}  // namespace matlane::bench

#endif  // MATLANE_BENCH_SERVICE_CONTEST_H_
