#include "server/lane/poller.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <array>
#include <limits>
#include <utility>

namespace matlane::server {
namespace {

constexpr int kLongestBurst = 128;
// It wakes this often for the watchdog's sake.
constexpr int kLongestWaitMilliseconds = 250;
constexpr LanePoller::Id kNoMember = std::numeric_limits<LanePoller::Id>::max();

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
  while (!stop.stop_requested()) {
    const int count =
        epoll_wait(epoll_.get(), events.data(), kLongestBurst, kLongestWaitMilliseconds);
    for (int i = 0; i < count; ++i) {
      if (const auto member = Find(events[i].data.u64)) member->OnReady(events[i].events);
    }
    if (count > 0) after_burst_();
    pulse_.Beat();
  }
}

}  // namespace matlane::server
