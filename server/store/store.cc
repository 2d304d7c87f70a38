#include "server/store/store.h"

#include <unistd.h>

#include <cstdlib>

#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace matlane::server {
namespace {

constexpr int kInstanceBytes = 4;
constexpr int kSecretBytes = 16;
constexpr size_t kLongestQuotedName = 256;

std::string RandomHex(int bytes) {
  std::string random(bytes, '\0');
  // Only a kernel without getrandom fails here, and no handle may be guessable.
  if (getentropy(random.data(), random.size()) != 0) std::abort();
  return absl::BytesToHexString(random);
}

}  // namespace

Store::Store(Clock::duration lease) : lease_(lease), instance_(RandomHex(kInstanceBytes) + "-") {}

std::string Store::Add(Resident resident, Clock::time_point now) {
  std::string handle = instance_ + RandomHex(kSecretBytes);
  const std::lock_guard lock(mutex_);
  entries_.emplace(handle, Entry{std::move(resident), now + lease_});
  return handle;
}

absl::StatusOr<Tensor> Store::Find(const std::string& handle) const {
  const std::lock_guard lock(mutex_);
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

bool Store::Renew(const std::string& handle, Clock::time_point now) {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(handle);
  if (found != entries_.end()) found->second.lapses_at = now + lease_;
  return found != entries_.end();
}

void Store::Release(const std::string& handle) {
  std::unique_lock lock(mutex_);
  const auto released = entries_.extract(handle);
  lock.unlock();
}

void Store::ReleaseLapsed(Clock::time_point now) {
  std::vector<decltype(entries_)::node_type> lapsed;
  const std::lock_guard lock(mutex_);
  for (auto next = entries_.begin(); next != entries_.end();) {
    const auto entry = next++;
    if (entry->second.lapses_at <= now) lapsed.push_back(entries_.extract(entry));
  }
  lapsed_leases_ += std::ssize(lapsed);
}

void Store::SetPreloaded(Named preloaded) {
  const std::lock_guard lock(mutex_);
  preloaded_.swap(preloaded);
}

absl::StatusOr<Tensor> Store::FindPreloaded(const std::string& name) const {
  const std::lock_guard lock(mutex_);
  const auto found = preloaded_.find(name);
  if (found != preloaded_.end()) return found->second.tensor;
  const std::string quoted = name.size() > kLongestQuotedName
                                 ? "at such length"
                                 : "\"" + absl::Utf8SafeCHexEscape(name) + "\"";
  return absl::NotFoundError(absl::StrCat("no preloaded tensor is named ", quoted,
                                          "; the server has ", preloaded_.size(), " (--preload)"));
}

std::vector<std::string> Store::PreloadedNames() const {
  const std::lock_guard lock(mutex_);
  std::vector<std::string> names;
  names.reserve(preloaded_.size());
  for (const auto& entry : preloaded_) names.push_back(entry.first);
  return names;
}

int64_t Store::size() const {
  const std::lock_guard lock(mutex_);
  return std::ssize(entries_) + std::ssize(preloaded_);
}

int64_t Store::lapsed_leases() const {
  const std::lock_guard lock(mutex_);
  return lapsed_leases_;
}

}  // namespace matlane::server
