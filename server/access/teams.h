#ifndef MATLANE_SERVER_ACCESS_TEAMS_H_
#define MATLANE_SERVER_ACCESS_TEAMS_H_

#include <array>
#include <atomic>
#include <cstdint>
#include <deque>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "absl/status/statusor.h"
#include "base/mutex.h"
#include "server/access/token_file.h"
#include "server/observe/metrics.h"
#include "server/queue/turnstile.h"
#include "server/store/program_cache.h"
#include "server/store/resident_memory.h"

namespace matlane::server {

// Those who share a quota and a turn in the queue. It lives as long as the server. Thread-safe.
struct Team {
  Team(int id, const std::string& name, kernels::Backend& backend, MemoryBudget& budget,
       MemoryBudget& all_residents);

  const int id;
  const std::string name;
  // For its calls, its programs and its resident tensors, those on a GPU included.
  MemoryBudget memory;
  const std::shared_ptr<ResidentMemory> residents;
  const std::shared_ptr<ProgramCache> programs;
  // For its requests of undeclared size.
  Turnstile unsized_reads;
  std::atomic<int> max_priority = kMaxPriority;

  // Finished calls, by status code.
  std::array<std::atomic<int64_t>, static_cast<int>(absl::StatusCode::kUnauthenticated) + 1> calls =
      {};
  std::atomic<double> compute_seconds = 0;
};

// What a token admits to. A token that moves to another team is withdrawn, and gets a new grant.
struct Grant {
  explicit Grant(Team& team) : team(&team) {}

  Team* const team;
  std::atomic<bool> withdrawn = false;
};

// An RPC under way, as far as access control knows it. Thread-safe.
class OpenRpc {
 public:
  virtual ~OpenRpc() = default;
  virtual void Abort(const absl::Status& reason) = 0;
  // The port of its client, or 0 if that has none.
  virtual int peer_port() const = 0;
};

// Who may call, and who is calling. Until there are rules, everyone is in one team. Thread-safe.
class Teams {
 public:
  Teams(kernels::Backend& backend, MemoryBudget& budget, MemoryBudget& all_residents)
      : backend_(backend), budget_(budget), all_residents_(all_residents) {}

  // From now on, only these teams' tokens are accepted. The RPCs of all others are aborted.
  void SetRules(const std::vector<TeamRule>& rules) ABSL_LOCKS_EXCLUDED(mutex_);
  // Likewise for no token at all, when the rules cannot be read.
  void StopAllTokens() ABSL_LOCKS_EXCLUDED(mutex_);

  // `authorization` is the metadata's value, or empty. No error repeats it.
  absl::StatusOr<std::shared_ptr<const Grant>> Authenticate(std::string_view authorization);

  // Until Leave, the RPC is aborted if its grant is withdrawn, or has been already.
  void Enter(const std::shared_ptr<OpenRpc>& rpc, std::shared_ptr<const Grant> grant);
  void Leave(const std::shared_ptr<OpenRpc>& rpc);
  // Of the RPCs under way.
  std::set<int> PeerPorts() const;

  // To be called every second or so.
  void DropUnusedMemory() ABSL_LOCKS_EXCLUDED(mutex_);

  std::vector<TeamLevels> levels() const;

 private:
  // By each token's SHA-256, so that the time of a lookup tells nothing of a token.
  using Grants = std::unordered_map<std::string, std::shared_ptr<Grant>>;

  Team& Named(const std::string& name) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Withdraws the grants that are not among `next`.
  void ReplaceGrants(Grants next, const absl::Status& refusal)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void AbortWithdrawn() ABSL_LOCKS_EXCLUDED(mutex_);

  kernels::Backend& backend_;
  MemoryBudget& budget_;
  MemoryBudget& all_residents_;
  mutable Mutex mutex_;
  // A team that the rules drop stays, since its tensors and calls may.
  std::deque<Team> teams_ ABSL_GUARDED_BY(mutex_);
  Grants grants_ ABSL_GUARDED_BY(mutex_);
  // What other tokens are told. OK while callers need none.
  absl::Status refusal_ ABSL_GUARDED_BY(mutex_);
  std::unordered_map<std::shared_ptr<OpenRpc>, std::shared_ptr<const Grant>> open_rpcs_
      ABSL_GUARDED_BY(mutex_);
};

}  // namespace matlane::server

#endif  // MATLANE_SERVER_ACCESS_TEAMS_H_
