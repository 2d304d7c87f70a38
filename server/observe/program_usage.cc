#include "server/observe/program_usage.h"

#include <algorithm>

namespace matlane::server {

void ProgramUsage::Follow(const std::map<std::string, std::string>& versions) {
  const MutexLock lock(mutex_);
  std::erase_if(programs_, [&](const auto& entry) { return !versions.contains(entry.first); });
  for (const auto& [name, version] : versions) {
    programs_.try_emplace(name, ProgramLevels{name}).first->second.version = version;
  }
}

void ProgramUsage::Count(const std::string& name, absl::StatusCode code, double queue_seconds,
                         double batch_seconds, int batch_size) {
  const MutexLock lock(mutex_);
  ProgramLevels& program = programs_.try_emplace(name, ProgramLevels{name}).first->second;
  ++program.calls.at(static_cast<int>(code));
  if (code != absl::StatusCode::kOk) return;
  const double seconds = queue_seconds + batch_seconds;
  const auto& bounds = ProgramLevels::kSecondsBounds;
  ++program.runs_by_seconds[std::ranges::lower_bound(bounds, seconds) - bounds.begin()];
  program.seconds += seconds;
  program.queue_seconds += queue_seconds;
  program.batches += 1.0 / batch_size;
  program.compute_seconds += batch_seconds / batch_size;
}

ProgramLevels ProgramUsage::Of(const std::string& name) const {
  const MutexLock lock(mutex_);
  const auto found = programs_.find(name);
  return found != programs_.end() ? found->second : ProgramLevels{name};
}

std::vector<ProgramLevels> ProgramUsage::All() const {
  const MutexLock lock(mutex_);
  std::vector<ProgramLevels> all;
  all.reserve(programs_.size());
  for (const auto& entry : programs_) all.push_back(entry.second);
  return all;
}

}  // namespace matlane::server
