#include "server/store/store.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "base/status.h"

namespace matlane::server {
namespace {

constexpr int kInstanceBytes = 4;
constexpr int kSecretBytes = 16;
constexpr std::chrono::milliseconds kLongestSweepInterval(500);

std::string RandomHex(int bytes) {
  std::string random(bytes, '\0');
  // Only a kernel without getrandom fails here, and no handle may be guessable.
  if (getentropy(random.data(), random.size()) != 0) std::abort();
  return absl::BytesToHexString(random);
}

}  // namespace

Store::Store(Clock::duration lease, Clock::time_point now)
    : lease_(lease), instance_(RandomHex(kInstanceBytes) + "-"), swept_at_(now) {}

Clock::duration Store::sweep_interval() const {
  return std::min<Clock::duration>(kLongestSweepInterval, lease_ / 4);
}

Store::Uptime Store::UptimeAt(Clock::time_point now) const {
  return uptime_at_sweep_ + std::clamp(now - swept_at_, Uptime::zero(), sweep_interval());
}

// A running client renews three times in a lease.
bool Store::IsPaused(const Client& client, Uptime uptime) const {
  return uptime - client.last_renewal > lease_ / 2;
}

std::string Store::Add(Resident resident, ClientId client, Clock::time_point now) {
  std::string handle = instance_ + RandomHex(kSecretBytes);
  const MutexLock lock(mutex_);
  entries_.emplace(handle, Entry{std::move(resident), client, UptimeAt(now) + lease_});
  return handle;
}

absl::StatusOr<Tensor> Store::Find(const std::string& handle) const {
  const MutexLock lock(mutex_);
  const auto found = entries_.find(handle);
  if (found != entries_.end()) return found->second.resident.tensor;
  if (handle.size() != instance_.size() + 2 * kSecretBytes) {
    return absl::NotFoundError("the handle is not one that Matlane gave out");
  }
  return absl::NotFoundError(
      absl::StartsWith(handle, instance_)
          ? "the handle was released, or its lease lapsed"
          : "the handle is from another replica, or from before this server restarted");
}

bool Store::Renew(const std::string& handle, ClientId client, Clock::time_point now) {
  const MutexLock lock(mutex_);
  const Uptime uptime = UptimeAt(now);
  if (const auto known = connected_.find(client); known != connected_.end()) {
    if (IsPaused(known->second, uptime)) known->second.catches_up_by = uptime + lease_ / 2;
    known->second.last_renewal = uptime;
  }
  const auto found = entries_.find(handle);
  if (found != entries_.end()) found->second.lapses_at = uptime + lease_;
  return found != entries_.end();
}

void Store::Release(const std::string& handle) {
  Entries::node_type released;
  const MutexLock lock(mutex_);
  released = entries_.extract(handle);
}

void Store::MarkExpendable(const std::string& handle) {
  const MutexLock lock(mutex_);
  if (const auto found = entries_.find(handle); found != entries_.end()) {
    found->second.expendable = true;
    spare_.emplace(found->second.resident.owner, handle);
  }
}

void Store::Connect(ClientId client, Clock::time_point now) {
  const MutexLock lock(mutex_);
  ++connected_.try_emplace(client, Client{.last_renewal = UptimeAt(now)}).first->second.connections;
}

void Store::Disconnect(ClientId client) {
  const MutexLock lock(mutex_);
  if (--connected_.at(client).connections == 0) connected_.erase(client);
}

void Store::ReleaseLapsed(Clock::time_point now) {
  preloaded_.DropUnused(now);
  std::vector<Entries::node_type> lapsed;
  const MutexLock lock(mutex_);
  const Uptime uptime = uptime_at_sweep_ = UptimeAt(now);
  swept_at_ = now;
  spare_.clear();
  for (auto next = entries_.begin(); next != entries_.end();) {
    const auto entry = next++;
    const bool leased = entry->second.lapses_at > uptime;
    if (leased && !entry->second.expendable) continue;
    const auto client = connected_.find(entry->second.client);
    if (leased || (client != connected_.end() &&
                   (IsPaused(client->second, uptime) || uptime < client->second.catches_up_by))) {
      spare_.emplace(entry->second.resident.owner, entry->first);
    } else {
      lapsed.push_back(entries_.extract(entry));
    }
  }
  lapsed_leases_ += std::ssize(lapsed);
}

bool Store::Reclaim(const MemoryBudget* owner) {
  if (owner == nullptr && preloaded_.DropOneReplaced()) return true;
  Entries::node_type reclaimed;
  const MutexLock lock(mutex_);
  while (reclaimed.empty()) {
    const auto spare = owner == nullptr ? spare_.begin() : spare_.find(owner);
    if (spare == spare_.end()) return false;
    const auto entry = entries_.find(spare->second);
    spare_.erase(spare);
    // It may have been renewed or released since the sweep.
    if (entry != entries_.end() &&
        (entry->second.expendable || entry->second.lapses_at <= uptime_at_sweep_)) {
      reclaimed = entries_.extract(entry);
    }
  }
  if (!reclaimed.mapped().expendable) ++lapsed_leases_;
  return true;
}

absl::StatusOr<Tensor> Store::FindPreloaded(const std::string& name,
                                            const std::string& version) const {
  ASSIGN_OR_RETURN(PreloadedTensor found, preloaded_.Find(name, version));
  return std::move(found.resident.tensor);
}

int64_t Store::size() const {
  const int64_t preloaded = preloaded_.size();
  const MutexLock lock(mutex_);
  return std::ssize(entries_) + preloaded;
}

int64_t Store::lapsed_leases() const {
  const MutexLock lock(mutex_);
  return lapsed_leases_;
}

}  // namespace matlane::server
