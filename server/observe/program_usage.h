#ifndef MATLANE_SERVER_OBSERVE_PROGRAM_USAGE_H_
#define MATLANE_SERVER_OBSERVE_PROGRAM_USAGE_H_

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "base/mutex.h"

namespace matlane::server {

// The runs of one preloaded program, through all its versions.
struct ProgramLevels {
  static constexpr std::array kSecondsBounds = {1e-4, 3e-4, 1e-3, 2e-3, 5e-3, 0.01, 0.02, 0.05,
                                                0.1,  0.2,  0.5,  1.0,  2.0,  5.0,  10.0, 30.0};

  std::string name;
  std::string version;
  // By status code.
  std::array<int64_t, static_cast<int>(absl::StatusCode::kUnauthenticated) + 1> calls = {};
  // The rest is of the runs that succeeded. This is their time queued and in their batches.
  double seconds = 0;
  // How many of those times fall under each bound and no earlier one. The last has no bound.
  std::array<int64_t, kSecondsBounds.size() + 1> runs_by_seconds = {};
  double queue_seconds = 0;
  // Each run has an equal share of its batch, and of the batch's time.
  double batches = 0;
  double compute_seconds = 0;
};

// Counts the runs of preloaded programs. Names come from the folder, never from callers.
// Thread-safe.
class ProgramUsage {
 public:
  // Has the programs of these names and versions from now on, and forgets all others.
  void Follow(const std::map<std::string, std::string>& versions);

  void Count(const std::string& name, absl::StatusCode code, double queue_seconds,
             double batch_seconds, int batch_size);

  // Zeros, for a name that is unknown.
  ProgramLevels Of(const std::string& name) const;
  std::vector<ProgramLevels> All() const;

 private:
  mutable Mutex mutex_;
  std::map<std::string, ProgramLevels> programs_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace matlane::server

#endif  // MATLANE_SERVER_OBSERVE_PROGRAM_USAGE_H_
