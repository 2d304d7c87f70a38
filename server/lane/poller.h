#ifndef MATLANE_SERVER_LANE_POLLER_H_
#define MATLANE_SERVER_LANE_POLLER_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <thread>
#include <unordered_map>
#include <vector>

#include "base/clock.h"
#include "base/descriptor.h"
#include "base/mutex.h"
#include "server/observe/watchdog.h"

namespace matlane::server {

// A thread that waits on the sockets of some lanes. Thread-safe.
class LanePoller {
 public:
  // A lane, or the offer of one. Thread-safe.
  class Member {
   public:
    virtual ~Member() = default;
    // On the poller's thread, with epoll's events.
    virtual void OnReady(uint32_t events) = 0;
    // A few times a second, on one other thread. True once it may be forgotten.
    virtual bool DoChores(bool stopping) = 0;
    // Ends once it has answered what it has read.
    virtual void Drain() = 0;
    // Ends now, and cancels its calls.
    virtual void Disconnect() = 0;
  };

  // A member's name here. It is never used again.
  using Id = uint64_t;

  // `after_burst` is called after the events that were ready together, which is what lets calls
  // that arrive together run together.
  explicit LanePoller(std::function<void()> after_burst);
  ~LanePoller();

  // Adds a member, or replaces one.
  void Put(Id id, std::shared_ptr<Member> member);
  void Forget(Id id);
  std::vector<std::pair<Id, std::shared_ptr<Member>>> members() const;

  // `operation` and `events` are epoll_ctl's.
  bool Watch(int operation, const Descriptor& socket, Id id, uint32_t events) const;

  bool IsThisThread() const { return std::this_thread::get_id() == thread_.get_id(); }
  // For the watchdog.
  bool Advanced() { return pulse_.Take(); }

 private:
  void Run(const std::stop_token& stop);
  std::shared_ptr<Member> Find(Id id) const;

  const std::function<void()> after_burst_;
  const Descriptor epoll_;
  const Descriptor stop_event_;
  Pulse pulse_;
  mutable Mutex mutex_;
  std::unordered_map<Id, std::shared_ptr<Member>> members_ ABSL_GUARDED_BY(mutex_);
  std::jthread thread_;
};

}  // namespace matlane::server

#endif  // MATLANE_SERVER_LANE_POLLER_H_
