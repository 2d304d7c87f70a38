#ifndef MATLANE_BASE_PERIODIC_H_
#define MATLANE_BASE_PERIODIC_H_

#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>
#include <utility>

#include "base/clock.h"

namespace matlane {

// A thread that runs a chore after each interval, until it is stopped or destroyed.
inline std::jthread RunPeriodically(Clock::duration interval, std::function<void()> chore) {
  return std::jthread([interval, chore = std::move(chore)](const std::stop_token& stop) {
    std::mutex mutex;
    std::condition_variable_any stopped;
    std::unique_lock lock(mutex);
    while (!stopped.wait_for(lock, stop, interval, [&] { return stop.stop_requested(); })) chore();
  });
}

}  // namespace matlane

#endif  // MATLANE_BASE_PERIODIC_H_
