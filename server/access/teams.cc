#include "server/access/teams.h"

#include <openssl/sha.h>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace matlane::server {
namespace {

constexpr char kEveryone[] = "default";
constexpr std::string_view kScheme = "Bearer ";

// The default quota where there are several teams, so that none can shut the others out.
constexpr double kDefaultShare = 0.75;

std::string Digest(std::string_view token) {
  std::string digest(SHA256_DIGEST_LENGTH, '\0');
  SHA256(reinterpret_cast<const unsigned char*>(token.data()), token.size(),
         reinterpret_cast<unsigned char*>(digest.data()));
  return digest;
}

}  // namespace

Team::Team(int id, const std::string& name, kernels::Backend& backend, MemoryBudget& budget,
           MemoryBudget& all_residents)
    : id(id),
      name(name),
      memory(kTooLarge, &budget, absl::StrCat("team ", name, "'s"), "memory_quota"),
      residents(std::make_shared<ResidentMemory>(backend, memory, all_residents)),
      programs(std::make_shared<ProgramCache>(memory, budget.limit())) {}

Team& Teams::Named(const std::string& name) {
  for (Team& team : teams_) {
    if (team.name == name) return team;
  }
  return teams_.emplace_back(static_cast<int>(teams_.size()), name, backend_, budget_,
                             all_residents_);
}

void Teams::SetRules(const std::vector<TeamRule>& rules) {
  const int64_t default_quota =
      rules.size() > 1 ? static_cast<int64_t>(budget_.limit() * kDefaultShare) : kTooLarge;
  {
    const MutexLock lock(mutex_);
    Grants next;
    for (const TeamRule& rule : rules) {
      Team& team = Named(rule.name);
      team.memory.set_limit(rule.memory_quota.value_or(default_quota));
      team.max_priority = rule.max_priority;
      for (const std::string& token : rule.tokens) {
        const std::string digest = Digest(token);
        const auto old = grants_.find(digest);
        const bool unchanged = old != grants_.end() && old->second->team == &team;
        next[digest] = unchanged ? old->second : std::make_shared<Grant>(team);
      }
    }
    ReplaceGrants(std::move(next), absl::UnauthenticatedError("the token is not accepted"));
  }
  AbortWithdrawn();
}

void Teams::StopAllTokens() {
  {
    const MutexLock lock(mutex_);
    ReplaceGrants({}, absl::UnauthenticatedError(
                          "the token is not accepted, as the server cannot use its token file"));
  }
  AbortWithdrawn();
}

void Teams::ReplaceGrants(Grants next, const absl::Status& refusal) {
  for (const auto& [digest, grant] : grants_) {
    const auto kept = next.find(digest);
    grant->withdrawn = kept == next.end() || kept->second != grant;
  }
  grants_ = std::move(next);
  refusal_ = refusal;
}

void Teams::AbortWithdrawn() {
  std::vector<std::shared_ptr<OpenRpc>> withdrawn;
  MutexLock lock(mutex_);
  for (const auto& [rpc, grant] : open_rpcs_) {
    if (grant->withdrawn) withdrawn.push_back(rpc);
  }
  const absl::Status reason = refusal_;
  lock.unlock();
  for (const std::shared_ptr<OpenRpc>& rpc : withdrawn) rpc->Abort(reason);
}

absl::StatusOr<std::shared_ptr<const Grant>> Teams::Authenticate(std::string_view authorization) {
  const MutexLock lock(mutex_);
  if (refusal_.ok()) {
    if (grants_.empty()) grants_[""] = std::make_shared<Grant>(Named(kEveryone));
    return grants_.begin()->second;
  }
  if (!absl::StartsWithIgnoreCase({authorization.data(), authorization.size()},
                                  {kScheme.data(), kScheme.size()})) {
    return absl::UnauthenticatedError(
        "the server needs a token, as the metadata \"authorization: Bearer TOKEN\"");
  }
  const auto found = grants_.find(Digest(authorization.substr(kScheme.size())));
  if (found == grants_.end()) return refusal_;
  return found->second;
}

void Teams::Enter(const std::shared_ptr<OpenRpc>& rpc, std::shared_ptr<const Grant> grant) {
  MutexLock lock(mutex_);
  const bool too_late = grant->withdrawn;
  open_rpcs_.emplace(rpc, std::move(grant));
  lock.unlock();
  if (too_late) AbortWithdrawn();
}

void Teams::Leave(const std::shared_ptr<OpenRpc>& rpc) {
  const MutexLock lock(mutex_);
  open_rpcs_.erase(rpc);
}

std::set<int> Teams::PeerPorts() const {
  std::set<int> ports;
  const MutexLock lock(mutex_);
  for (const auto& each : open_rpcs_) ports.insert(each.first->peer_port());
  return ports;
}

void Teams::DropUnusedMemory() {
  std::vector<PinnedBuffers*> all;
  MutexLock lock(mutex_);
  all.reserve(teams_.size());
  for (const Team& team : teams_) all.push_back(&team.residents->in_transit());
  // Unpinning may wait for the card.
  lock.unlock();
  for (PinnedBuffers* buffers : all) buffers->DropUnused();
}

std::vector<TeamLevels> Teams::levels() const {
  const MutexLock lock(mutex_);
  std::vector<TeamLevels> levels;
  levels.reserve(teams_.size());
  for (const Team& team : teams_) {
    levels.push_back(
        {team.name, team.memory.in_use(),
         std::min(team.memory.limit(), SatAdd(budget_.limit(), backend_.info().memory_limit)),
         team.compute_seconds, std::vector<int64_t>(team.calls.begin(), team.calls.end()),
         team.programs->bytes(), team.programs->reused_runs, team.programs->lowered_runs});
  }
  return levels;
}

}  // namespace matlane::server
