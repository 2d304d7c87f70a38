#include "client/cli/load/driver.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <condition_variable>
#include <random>
#include <thread>
#include <vector>

#include "base/mutex.h"

namespace matlane::load {
namespace {

using Clock = std::chrono::steady_clock;
using Time = std::chrono::time_point<Clock, Seconds>;

// Buckets for each factor of e.
constexpr double kResolution = 128;
constexpr double kLeastSeconds = 1e-9;

// Counts calls in and out. Thread-safe.
class Tally {
 public:
  Time began() const { return began_; }

  void Open() { ++under_way_; }

  void Close(Time due, const Outcome& outcome) {
    const Seconds latency = Clock::now() - due;
    const MutexLock lock(mutex_);
    if (outcome.ok()) {
      ++report_.succeeded;
      report_.batch_size_sum += *outcome;
      report_.latencies.Add(latency);
    } else if (Failures& failures = report_.failures[outcome.status().code()];
               failures.count++ == 0) {
      failures.first_message = std::string(outcome.status().message());
    }
    --under_way_;
    // Under the lock, since the last call's end lets this object go.
    closed_.notify_one();
  }

  void Start(const StartCall& start, int64_t n, Time due) {
    Open();
    start(n, [this, due](const Outcome& outcome) { Close(due, outcome); });
  }

  void AwaitFewerThan(int calls) {
    if (under_way_ < calls) return;
    MutexLock lock(mutex_);
    closed_.wait(lock, [&] { return under_way_ < calls; });
  }

  Report Finish() {
    AwaitFewerThan(1);
    const MutexLock lock(mutex_);
    report_.elapsed = Clock::now() - began_;
    return report_;
  }

 private:
  const Time began_ = Clock::now();
  std::atomic<int> under_way_ = 0;
  Mutex mutex_;
  std::condition_variable closed_;
  Report report_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

void Latencies::Add(Seconds latency) {
  ++counts_[std::lround(kResolution * std::log(std::max(latency.count(), kLeastSeconds)))];
  ++total_;
}

Seconds Latencies::Quantile(double fraction) const {
  int64_t seen = 0;
  for (const auto& [bucket, count] : counts_) {
    seen += count;
    if (seen >= fraction * total_) return Seconds(std::exp(bucket / kResolution));
  }
  return {};
}

int64_t Report::failed() const {
  int64_t count = 0;
  for (const auto& [code, of_code] : failures) count += of_code.count;
  return count;
}

Report RunThreads(int callers, Seconds duration, const BlockingCall& call) {
  Tally tally;
  std::atomic<int64_t> next = 0;
  std::vector<std::thread> threads(callers);
  for (std::thread& thread : threads) {
    thread = std::thread([&] {
      Time now = Clock::now();
      do {
        tally.Open();
        tally.Close(now, call(next++));
        now = Clock::now();
      } while (now < tally.began() + duration);
    });
  }
  for (std::thread& thread : threads) thread.join();
  return tally.Finish();
}

Report RunClosedLoop(int callers, Seconds duration, const StartCall& start) {
  Tally tally;
  int64_t n = 0;
  for (Time now = tally.began(); now < tally.began() + duration; now = Clock::now()) {
    tally.Start(start, n++, now);
    tally.AwaitFewerThan(callers);
  }
  return tally.Finish();
}

Report RunOpenLoop(double calls_per_second, int most_under_way, Seconds duration,
                   const StartCall& start) {
  // Every run has the same arrivals, so that runs can be compared.
  std::mt19937_64 random;
  std::exponential_distribution gap(calls_per_second);
  Tally tally;
  const Time end = tally.began() + duration;
  int64_t unsent = 0;
  int64_t n = 0;
  for (Time due = tally.began(); due < end; due += Seconds(gap(random))) {
    tally.AwaitFewerThan(most_under_way);
    if (n > 0 && Clock::now() >= end) {
      unsent = std::ceil((end - due).count() * calls_per_second);
      break;
    }
    std::this_thread::sleep_until(due);
    tally.Start(start, n++, due);
  }
  std::this_thread::sleep_until(end);
  Report report = tally.Finish();
  report.unsent = unsent;
  return report;
}

}  // namespace matlane::load
