#include "kernels/cuda/runtime/health.h"

#include <algorithm>
#include <thread>

#include "absl/strings/str_cat.h"
#include "kernels/cuda/runtime/errors.h"

namespace matlane::kernels::cuda {
namespace {

using Clock = std::chrono::steady_clock;

// A longer gap between two looks at the clock is time for which the process did not run.
constexpr double kLongestTickSeconds = 1;

// A wait ends late by at most this fraction of its length, within the two bounds.
constexpr int kNapsPerWait = 16;
constexpr Clock::duration kShortestNap = std::chrono::microseconds(5);
constexpr Clock::duration kLongestNap = std::chrono::milliseconds(1);

}  // namespace

Health::Deadline::Deadline(Health& health, double seconds_needed) : health_(health) {
  const MutexLock lock(health.mutex_);
  health.Tick();
  watched_ = health.watched_.insert(health.watched_.end(), {health.now_, seconds_needed});
  double total = 0;
  for (const Watched& each : health.watched_) total += each.seconds_needed;
  for (Watched& each : health.watched_)
    each.seconds_allowed = std::max(each.seconds_allowed, total);
}

Health::Deadline::~Deadline() {
  const MutexLock lock(health_.mutex_);
  health_.watched_.erase(watched_);
}

absl::Status Health::Get() {
  const MutexLock lock(mutex_);
  Tick();
  return status_;
}

bool Health::hung() {
  const MutexLock lock(mutex_);
  Tick();
  return hung_;
}

void Health::Fail(const absl::Status& cause) {
  const MutexLock lock(mutex_);
  status_.Update(absl::UnavailableError(cause.message()));
}

absl::Status Health::Await(cudaEvent_t event) {
  const Deadline deadline(*this);
  const Clock::time_point start = Clock::now();
  while (!hung()) {
    const cudaError_t error = cudaEventQuery(event);
    if (error != cudaErrorNotReady) return Check(error, "cudaEventQuery");
    // Or the next library call would report it.
    cudaGetLastError();
    std::this_thread::sleep_for(
        std::clamp((Clock::now() - start) / kNapsPerWait, kShortestNap, kLongestNap));
  }
  return Get();
}

void Health::Tick() {
  const Clock::time_point time = Clock::now();
  now_ += std::min(std::chrono::duration<double>(time - last_tick_).count(), kLongestTickSeconds);
  last_tick_ = time;
  for (const Watched& each : watched_) {
    const double limit = each.seconds_allowed + hang_seconds_;
    if (hung_ || now_ - each.start <= limit) continue;
    hung_ = true;
    status_.Update(absl::UnavailableError(absl::StrCat(
        "the GPU hangs: it has not finished its work in ", limit, " s (--cuda-hang-timeout)")));
  }
}

}  // namespace matlane::kernels::cuda
