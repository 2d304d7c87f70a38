// matlane-soak [SECONDS [RUN...]]: SECONDS is the length of the overload run, and up to a minute,
// of the two-teams run.

#include <algorithm>

#include "absl/synchronization/mutex.h"
#include "base/allocator.h"
#include "bench/soak/soak.h"

namespace matlane::bench {

void PrintFailures(const load::Report& report) {
  for (const auto& [code, failures] : report.failures) {
    absl::PrintF("  %d %s, such as: %s\n", failures.count, absl::StatusCodeToString(code),
                 failures.first_message);
  }
}

namespace {

int Main(const std::vector<std::string>& arguments) {
  if (arguments.size() == 2 && arguments[0] == "--hold") return HoldTensors(arguments[1]);
  const load::Seconds duration(arguments.empty() ? 600
                                                 : std::strtod(arguments[0].c_str(), nullptr));
  if (!(duration >= load::Seconds(1) && duration <= std::chrono::hours(24))) {
    std::cerr << "Usage: matlane-soak [SECONDS [RUN...]], with SECONDS from 1 to 86400\n";
    return 2;
  }
  // The round trip comes last. While a virtual machine hands freed gigabytes back to its host,
  // every process on it stalls for tens of milliseconds at a time, which a timed run would count.
  const std::pair<std::string, std::function<absl::Status()>> runs[] = {
      {"killed-client", KilledClient},
      {"restarts", [] { return Restarts(/*lanes=*/true); }},
      {"restarts-over-grpc", [] { return Restarts(/*lanes=*/false); }},
      {"overload", [&] { return Overload(duration); }},
      {"latency", SmallCallsBehindLargeOnes},
      {"two-teams", [&] { return TwoTeams(std::min(duration, load::Seconds(60))); }},
      {"round-trip", HugeRoundTrip}};
  int ran = 0;
  int failed = 0;
  for (const auto& [name, run] : runs) {
    if (arguments.size() > 1 && std::count(arguments.begin(), arguments.end(), name) == 0) continue;
    std::cout << name << std::endl;
    const absl::Status status = run();
    std::cout << (status.ok() ? "  passed" : "  FAILED: " + status.ToString()) << std::endl;
    ++ran;
    failed += status.ok() ? 0 : 1;
  }
  return ran > 0 && failed == 0 ? 0 : 1;
}

}  // namespace
}  // namespace matlane::bench

int main(int argc, char** argv) {
  matlane::PoolFreedMemory();
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  return matlane::bench::Main({argv + 1, argv + argc});
}
