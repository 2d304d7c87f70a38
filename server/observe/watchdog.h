#ifndef MATLANE_SERVER_OBSERVE_WATCHDOG_H_
#define MATLANE_SERVER_OBSERVE_WATCHDOG_H_

#include <atomic>
#include <functional>
#include <string>
#include <vector>

#include "base/clock.h"

namespace matlane::server {

// How a thread tells the watchdog that it is still running. Thread-safe.
class Pulse {
 public:
  void Beat() { beaten_ = true; }
  // For a thread that has ended on purpose.
  void Retire() { retired_ = true; }
  // Whether it has beaten since the last call.
  bool Take() { return beaten_.exchange(false) || retired_; }

 private:
  std::atomic<bool> beaten_ = true;
  std::atomic<bool> retired_ = false;
};

// Finds the parts of the server that have stopped working. It counts checks and reads no clock, so
// time in which the whole process was suspended is held against none. For one thread at a time.
class Watchdog {
 public:
  static constexpr std::chrono::milliseconds kInterval{250};

  // `advanced` tells whether the part has been idle, or has made progress, since it was last asked.
  // It must not block.
  void Watch(std::string part, Clock::duration patience, std::function<bool()> advanced);

  // To be called every kInterval. Logs each change, and says whether every part is working.
  bool Check();

 private:
  struct Part {
    std::string name;
    Clock::duration patience;
    std::function<bool()> advanced;
    Clock::duration stuck_for = {};
  };

  std::vector<Part> parts_;
};

}  // namespace matlane::server

#endif  // MATLANE_SERVER_OBSERVE_WATCHDOG_H_
