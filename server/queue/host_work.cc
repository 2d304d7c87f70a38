#include "server/queue/host_work.h"

#include <cmath>
#include <memory>
#include <thread>
#include <utility>

namespace matlane::server {
namespace {

constexpr double kCopiedBytesPerSecond = 2e9;
constexpr double kSortedBytesPerSecond = 1e8;

// Enough to parse a message of the default limit.
constexpr std::chrono::milliseconds kLongestShortTask(10);

constexpr std::chrono::milliseconds kRestSlice(1);

}  // namespace

Clock::duration CopyTime(int64_t bytes) { return CostOf(bytes / kCopiedBytesPerSecond); }
Clock::duration SortTime(int64_t bytes) { return CostOf(bytes / kSortedBytesPerSecond); }

HostWork::HostWork(int threads)
    : dispatcher_({.max_jobs = 1, .max_cost = kLongestShortTask, .short_streams = threads},
                  2 * threads, *this) {}

void HostWork::Post(const Account& account, Clock::duration cost, Function function) {
  const auto slot = std::make_shared<Slot>();
  Post(*slot, account, cost,
       [slot, function = std::move(function)](Pause pause) { function(pause); });
}

void HostWork::Post(Slot& slot, const Account& account, Clock::duration cost, Function function) {
  slot.team = account.team;
  slot.priority = account.priority;
  slot.cost = cost;
  slot.seconds_ = account.seconds;
  slot.function_ = std::move(function);
  dispatcher_.Submit(slot);
}

void HostWork::GiveWay(const Job& task, Clock::duration worked, Pause pause) const {
  const Clock::time_point began = Clock::now();
  for (int rival; (rival = rival_priority_) > task.priority && !task.cancelled; pause()) {
    const double times_its_share = std::pow(FairShares::kPriorityFactor, rival - task.priority);
    if (Clock::now() - began + worked >= worked * times_its_share) return;
    std::this_thread::sleep_for(kRestSlice);
  }
}

void HostWork::Run(int /*stream*/, std::span<Job* const> batch, Pause pause) {
  Slot& slot = static_cast<Slot&>(*batch.front());
  std::atomic<double>& seconds = *slot.seconds_;
  const Function function = std::exchange(slot.function_, nullptr);
  Clock::time_point resumed = Clock::now();
  seconds += Seconds(TimeOutsidePauses(function, [&] {
    const Clock::duration worked = Clock::now() - resumed;
    pause();
    if (slot.cost > kLongestShortTask) GiveWay(slot, worked, pause);
    resumed = Clock::now();
  }));
}

void HostWork::Drop(Job& job, const absl::Status& /*reason*/) {
  Job* const alone[] = {&job};
  Run(0, alone, [] {});
}

}  // namespace matlane::server
