#include "server/lane/poller.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <array>
#include <chrono>
#include <limits>
#include <span>
#include <utility>

namespace matlane::server {
namespace {

constexpr int kLongestBurst = 128;
// It wakes this often for the watchdog's sake.
constexpr int kLongestWaitMilliseconds = 250;
constexpr LanePoller::Id kNoMember = std::numeric_limits<LanePoller::Id>::max();

// Waking an idle core takes longer than a small call does, so the thread looks for a lone caller's
// next call for this long before it sleeps. If none comes, it does not spin for so many waits.
constexpr std::chrono::microseconds kSpinTime(150);
constexpr int kWaitsAfterVainSpin = 64;

// As epoll_wait, for kSpinTime and without sleeping.
int SpinForEvents(const Descriptor& epoll, std::span<epoll_event> events) {
  const auto end = std::chrono::steady_clock::now() + kSpinTime;
  do {
    const int count = epoll_wait(epoll.get(), events.data(), static_cast<int>(events.size()), 0);
    if (count > 0) return count;
  } while (std::chrono::steady_clock::now() < end);
  return 0;
}

}  // namespace

LanePoller::LanePoller(std::function<void()> after_burst)
    : after_burst_(std::move(after_burst)),
      epoll_(epoll_create1(EPOLL_CLOEXEC)),
      stop_event_(eventfd(0, EFD_CLOEXEC)) {
  // Without it, no Watch succeeds, and so no lane is offered.
  if (!epoll_.valid()) {
    pulse_.Retire();
    return;
  }
  Watch(EPOLL_CTL_ADD, stop_event_, kNoMember, EPOLLIN);
  thread_ = std::jthread([this](const std::stop_token& stop) { Run(stop); });
}

LanePoller::~LanePoller() {
  thread_.request_stop();
  eventfd_write(stop_event_.get(), 1);
}

void LanePoller::Put(Id id, std::shared_ptr<Member> member) {
  MutexLock lock(mutex_);
  members_[id].swap(member);
  lock.unlock();
}

void LanePoller::Forget(Id id) {
  MutexLock lock(mutex_);
  const auto forgotten = members_.extract(id);
  lock.unlock();
}

std::vector<std::pair<LanePoller::Id, std::shared_ptr<LanePoller::Member>>> LanePoller::members()
    const {
  const MutexLock lock(mutex_);
  return {members_.begin(), members_.end()};
}

std::shared_ptr<LanePoller::Member> LanePoller::Find(Id id) const {
  const MutexLock lock(mutex_);
  const auto found = members_.find(id);
  return found != members_.end() ? found->second : nullptr;
}

bool LanePoller::Watch(int operation, const Descriptor& socket, Id id, uint32_t events) const {
  epoll_event event = {.events = events, .data = {.u64 = id}};
  return epoll_ctl(epoll_.get(), operation, socket.get(), &event) == 0;
}

void LanePoller::Run(const std::stop_token& stop) {
  std::array<epoll_event, kLongestBurst> events;
  int count = 0;
  int waits_before_spin = 0;
  while (!stop.stop_requested()) {
    const bool lone_caller = std::exchange(count, 0) == 1;
    if (waits_before_spin > 0) {
      --waits_before_spin;
    } else if (lone_caller) {
      count = SpinForEvents(epoll_, events);
      if (count == 0) waits_before_spin = kWaitsAfterVainSpin;
    }
    if (count == 0) {
      count = epoll_wait(epoll_.get(), events.data(), kLongestBurst, kLongestWaitMilliseconds);
    }
    for (int i = 0; i < count; ++i) {
      if (const auto member = Find(events[i].data.u64)) member->OnReady(events[i].events);
    }
    if (count > 0) after_burst_();
    pulse_.Beat();
  }
}

}  // namespace matlane::server
