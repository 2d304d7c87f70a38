#include "bench/service/contest.h"

#include <unistd.h>

#include <algorithm>
#include <ctime>
#include <iostream>

#include "absl/strings/str_format.h"
#include "base/status.h"

namespace matlane::bench {
namespace {

// A turn that overruns by this much ends the program, and with it the servers. A deadline on each
// call would do too, but at a cost that is no part of the comparison.
constexpr unsigned kPatienceSeconds = 120;

double SecondsOn(clockid_t clock) {
  timespec time = {};
  clock_gettime(clock, &time);
  return time.tv_sec + 1e-9 * time.tv_nsec;
}

Sample Median(std::vector<Sample> samples) {
  Sample median;
  for (double Sample::*field : {&Sample::seconds, &Sample::client_cpu_seconds,
                                &Sample::server_cpu_seconds, &Sample::batch_size}) {
    std::sort(samples.begin(), samples.end(),
              [field](const Sample& a, const Sample& b) { return a.*field < b.*field; });
    median.*field =
        (samples[samples.size() / 2].*field + samples[(samples.size() - 1) / 2].*field) / 2;
  }
  return median;
}

std::string Figure(const Sample& sample, Unit unit, const Settings& settings) {
  if (unit == Unit::kCallsPerSecond) return absl::StrFormat("%.0f calls/s", 1 / sample.seconds);
  if (unit == Unit::kMicroseconds) return absl::StrFormat("%.0f us", 1e6 * sample.seconds);
  return absl::StrFormat("%.2f GB/s", settings.transfer_bytes / sample.seconds / 1e9);
}

std::string Costs(const Sample& sample) {
  return absl::StrFormat(
      "CPU %.1f us in the client, %.1f in the server%s", 1e6 * sample.client_cpu_seconds,
      1e6 * sample.server_cpu_seconds,
      sample.batch_size > 0 ? absl::StrFormat("; batch %.1f", sample.batch_size) : "");
}

}  // namespace

Stopwatch::Stopwatch(pid_t server) {
  clock_getcpuclockid(server, &server_clock_);
  start_ = Now();
}

Sample Stopwatch::Now() const {
  return {SecondsOn(CLOCK_MONOTONIC), SecondsOn(CLOCK_PROCESS_CPUTIME_ID),
          SecondsOn(server_clock_)};
}

Sample Stopwatch::Per(int64_t calls) const {
  const Sample now = Now();
  return {(now.seconds - start_.seconds) / calls,
          (now.client_cpu_seconds - start_.client_cpu_seconds) / calls,
          (now.server_cpu_seconds - start_.server_cpu_seconds) / calls};
}

void PrintHeading() {
  std::cout << "| Work | Matlane | Peer | Its figure | Ratio |\n|---|--:|---|--:|--:|\n";
}

absl::Status RunRow(const Row& row, const Settings& settings) {
  ASSIGN_OR_RETURN(const std::vector<Contender> contenders, row.make(settings));
  std::vector<std::vector<Sample>> samples(contenders.size());
  for (int round = 0; round <= settings.rounds; ++round) {
    for (size_t i = 0; i < contenders.size(); ++i) {
      alarm(kPatienceSeconds + settings.seconds);
      ASSIGN_OR_RETURN(const Sample sample,
                       WithContext(contenders[i].name, contenders[i].take_turn()));
      if (round > 0) samples[i].push_back(sample);
    }
  }
  alarm(0);
  std::vector<Sample> medians(samples.size());
  std::transform(samples.begin(), samples.end(), medians.begin(), Median);
  size_t best = 1;
  for (size_t i = 2; i < contenders.size(); ++i) {
    if (!contenders[i].for_scale && medians[i].seconds < medians[best].seconds) best = i;
  }

  const auto figure = [&](size_t i) { return Figure(medians[i], row.unit, settings); };
  const auto ratio = [&](size_t i) { return medians[i].seconds / medians[0].seconds; };
  const int decimals = ratio(best) >= 9.95 ? 0 : ratio(best) >= 0.995 ? 1 : 2;
  std::cout << absl::StreamFormat("| %s | %s | %s | %s | %.*f | %.2f, target %g\n", row.name,
                                  figure(0), contenders[best].name, figure(best), decimals,
                                  ratio(best), ratio(best), row.target);
  for (size_t i = 0; i < contenders.size(); ++i) {
    if (!settings.details && !contenders[i].for_scale) continue;
    std::cout << absl::StreamFormat("    %s: %s, ratio %.2f. %s\n", contenders[i].name, figure(i),
                                    ratio(i), Costs(medians[i]));
  }
  std::cout.flush();
  return absl::OkStatus();
}

}  // namespace matlane::bench
