#ifndef MATLANE_SERVER_TEAMS_H_
#define MATLANE_SERVER_TEAMS_H_

#include <array>
#include <atomic>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "absl/status/statusor.h"
#include "server/metrics.h"
#include "server/queue/turnstile.h"
#include "server/store/resident_memory.h"
#include "server/token_file.h"

namespace matlane::server {

// Those who share a quota and a turn in the queue. It lives as long as the server. Thread-safe.
struct Team {
  Team(int id, const std::string& name, kernels::Backend& backend, MemoryBudget& budget,
       MemoryBudget& all_residents);

  const int id;
  const std::string name;
  // For its calls and its resident tensors.
  MemoryBudget memory;
  const std::shared_ptr<ResidentMemory> residents;
  // For its requests of undeclared size.
  Turnstile unsized_reads;
  std::atomic<int> max_priority = kMaxPriority;

  // Finished calls, by status code.
  std::array<std::atomic<int64_t>, static_cast<int>(absl::StatusCode::kUnauthenticated) + 1> calls =
      {};
  std::atomic<double> compute_seconds = 0;
};

// Who may call. Until there are rules, everyone is in one team. Thread-safe.
class Teams {
 public:
  Teams(kernels::Backend& backend, MemoryBudget& budget, MemoryBudget& all_residents)
      : backend_(backend), budget_(budget), all_residents_(all_residents) {}

  // From now on, only these teams' tokens are accepted.
  void SetRules(const std::vector<TeamRule>& rules);

  // `authorization` is the metadata's value, or empty. No error repeats it.
  absl::StatusOr<Team*> Authenticate(std::string_view authorization);

  std::vector<TeamLevels> levels() const;

 private:
  Team& Named(const std::string& name);

  kernels::Backend& backend_;
  MemoryBudget& budget_;
  MemoryBudget& all_residents_;
  mutable std::mutex mutex_;
  // All guarded by mutex_. A team that the rules drop stays, since its tensors and calls may.
  std::deque<Team> teams_;
  // By each token's SHA-256, so that the time of a lookup tells nothing of a token.
  std::unordered_map<std::string, Team*> by_token_;
  bool open_ = true;
};

}  // namespace matlane::server

#endif  // MATLANE_SERVER_TEAMS_H_
