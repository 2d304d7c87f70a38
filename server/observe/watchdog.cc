#include "server/observe/watchdog.h"

#include <utility>

#include "server/observe/log.h"

namespace matlane::server {

void Watchdog::Watch(std::string part, Clock::duration patience, std::function<bool()> advanced) {
  parts_.push_back({std::move(part), patience, std::move(advanced)});
}

bool Watchdog::Check() {
  bool all_work = true;
  for (Part& part : parts_) {
    const bool worked = part.stuck_for <= part.patience;
    part.stuck_for = part.advanced() ? Clock::duration::zero() : part.stuck_for + kInterval;
    const bool works = part.stuck_for <= part.patience;
    if (works != worked) {
      Log(works ? Level::kInfo : Level::kError,
          works ? "a part of the server works again" : "not serving, as a part has stopped working",
          {{"part", part.name}});
    }
    all_work &= works;
  }
  return all_work;
}

}  // namespace matlane::server
