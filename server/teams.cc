#include "server/teams.h"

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
      residents(std::make_shared<ResidentMemory>(backend, memory, all_residents)) {}

Team& Teams::Named(const std::string& name) {
  for (Team& team : teams_) {
    if (team.name == name) return team;
  }
  return teams_.emplace_back(static_cast<int>(teams_.size()), name, backend_, budget_,
                             all_residents_);
}

void Teams::SetRules(const std::vector<TeamRule>& rules) {
  const std::lock_guard lock(mutex_);
  open_ = false;
  by_token_.clear();
  const int64_t default_quota =
      rules.size() > 1 ? static_cast<int64_t>(budget_.limit() * kDefaultShare) : kTooLarge;
  for (const TeamRule& rule : rules) {
    Team& team = Named(rule.name);
    team.memory.set_limit(rule.memory_quota.value_or(default_quota));
    team.max_priority = rule.max_priority;
    for (const std::string& token : rule.tokens) by_token_[Digest(token)] = &team;
  }
}

absl::StatusOr<Team*> Teams::Authenticate(std::string_view authorization) {
  const std::lock_guard lock(mutex_);
  if (open_) return &Named(kEveryone);
  if (!absl::StartsWithIgnoreCase({authorization.data(), authorization.size()}, kScheme.data())) {
    return absl::UnauthenticatedError(
        "the server needs a token, as the metadata \"authorization: Bearer TOKEN\"");
  }
  const auto found = by_token_.find(Digest(authorization.substr(kScheme.size())));
  if (found == by_token_.end()) return absl::UnauthenticatedError("the token is not accepted");
  return found->second;
}

std::vector<TeamLevels> Teams::levels() const {
  const std::lock_guard lock(mutex_);
  std::vector<TeamLevels> levels;
  levels.reserve(teams_.size());
  for (const Team& team : teams_) {
    levels.push_back({team.name, team.memory.in_use(),
                      std::min(team.memory.limit(), budget_.limit()), team.compute_seconds,
                      std::vector<int64_t>(team.calls.begin(), team.calls.end())});
  }
  return levels;
}

}  // namespace matlane::server
