// Generates load and measures it. It knows nothing of what a call is.

#ifndef MATLANE_CLIENT_CLI_LOAD_DRIVER_H_
#define MATLANE_CLIENT_CLI_LOAD_DRIVER_H_

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <string>

#include "absl/status/statusor.h"

namespace matlane::load {

using Seconds = std::chrono::duration<double>;

// The size of the batch that a call ran in, or why it failed.
using Outcome = absl::StatusOr<int>;

// Makes call number `n` and waits for it. Many threads call it at once.
using BlockingCall = std::function<Outcome(int64_t n)>;

// Starts call number `n`. It must lead to one call of `done`, on any thread, at once or later.
using Done = std::function<void(const Outcome&)>;
using StartCall = std::function<void(int64_t n, Done done)>;

// Quantiles to within 0.4%, in memory that does not grow with the number of calls.
class Latencies {
 public:
  void Add(Seconds latency);
  // The least latency that `fraction` of them do not exceed. 0 if there are none.
  Seconds Quantile(double fraction) const;

 private:
  std::map<int, int64_t> counts_;
  int64_t total_ = 0;
};

struct Failures {
  int64_t count = 0;
  std::string first_message;
};

struct Report {
  // From the start until the time was up and every call was answered.
  Seconds elapsed{};
  // These three are of the calls that succeeded.
  int64_t succeeded = 0;
  int64_t batch_size_sum = 0;
  Latencies latencies;
  std::map<absl::StatusCode, Failures> failures;
  // About how many calls of an open loop were due, but not started, when the time was up.
  int64_t unsent = 0;

  int64_t failed() const;
  double calls_per_second() const { return succeeded / elapsed.count(); }
  double mean_batch_size() const { return succeeded == 0 ? 0 : 1.0 * batch_size_sum / succeeded; }
};

// Each of these starts calls for `duration`, and returns once all are answered. So a call needs a
// timeout of its own. At least one call is made.

// A closed loop with a thread for each caller.
Report RunThreads(int callers, Seconds duration, const BlockingCall& call);

// A closed loop that keeps `callers` calls under way from the calling thread.
Report RunClosedLoop(int callers, Seconds duration, const StartCall& start);

// Poisson arrivals. A latency counts from when the call was due, so it includes any time that the
// call was held back by a slow `start`, or by there being `most_under_way` already.
Report RunOpenLoop(double calls_per_second, int most_under_way, Seconds duration,
                   const StartCall& start);

}  // namespace matlane::load

#endif  // MATLANE_CLIENT_CLI_LOAD_DRIVER_H_
