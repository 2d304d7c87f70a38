#include "server/store/preloaded_tensors.h"

#include <algorithm>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "base/status.h"

namespace matlane::server {

std::string QuotedName(const std::string& name) {
  constexpr size_t kLongestQuotedName = 256;
  return name.size() > kLongestQuotedName ? "at such length"
                                          : "\"" + absl::Utf8SafeCHexEscape(name) + "\"";
}

const absl::Status* PreloadedTensors::FileError(const std::string& name) const {
  const std::string start = name.substr(0, name.find('/')) + ".";
  const auto file = files_.lower_bound(start);
  return file != files_.end() && file->first.starts_with(start) ? &file->second : nullptr;
}

void PreloadedTensors::Set(Named named, std::map<std::string, absl::Status> files) {
  HeldVersions held;
  const MutexLock lock(mutex_);
  named_.swap(named);
  files_.swap(files);
  held.swap(replaced_);
  const Clock::time_point now = Clock::now();
  for (auto& entry : current_) entry.second.last_used = now;
  held.merge(current_);
  for (const auto& [id, version] : held) {
    const auto newest = named_.find(id.first);
    if (newest == named_.end()) {
      if (FileError(id.first) != nullptr) replaced_.emplace(id, version);
    } else if (newest->second.ok() && newest->second->version == id.second) {
      current_.emplace(id, Held{*newest->second, now});
    } else {
      replaced_.emplace(id, version);
    }
  }
}

absl::StatusOr<PreloadedTensor> PreloadedTensors::Newest(const std::string& name) const {
  if (const auto found = named_.find(name); found != named_.end()) return found->second;
  if (const absl::Status* error = FileError(name)) return *error;
  return absl::NotFoundError(absl::StrCat("no preloaded tensor is named ", QuotedName(name),
                                          "; the server has ", named_.size(), " (--preload)"));
}

absl::StatusOr<PreloadedTensor> PreloadedTensors::Use(const std::string& name,
                                                      const std::string& version,
                                                      Clock::time_point now) const {
  const Id id(name, version);
  if (const auto old = replaced_.find(id); old != replaced_.end()) {
    old->second.last_used = now;
    return old->second.tensor;
  }
  ASSIGN_OR_RETURN(PreloadedTensor newest, Newest(name));
  if (newest.version != version) {
    return absl::NotFoundError(
        absl::StrCat("the preloaded tensor ", QuotedName(name),
                     " has changed, and the server does not have this handle's version of it; ask "
                     "for the name again to get the newest"));
  }
  if (!current_.contains(id)) current_.emplace(id, Held{newest, now});
  return newest;
}

absl::StatusOr<PreloadedTensor> PreloadedTensors::Find(const std::string& name,
                                                       const std::string& version,
                                                       Clock::time_point now) const {
  const MutexLock lock(mutex_);
  return version.empty() ? Newest(name) : Use(name, version, now);
}

absl::StatusOr<std::string> PreloadedTensors::VersionForHandle(const std::string& name) {
  const MutexLock lock(mutex_);
  ASSIGN_OR_RETURN(const PreloadedTensor newest, Newest(name));
  current_.try_emplace({name, newest.version}, Held{newest});
  return newest.version;
}

bool PreloadedTensors::DropOneReplaced() {
  HeldVersions::node_type dropped;
  const MutexLock lock(mutex_);
  if (replaced_.empty()) return false;
  dropped = replaced_.extract(std::min_element(
      replaced_.begin(), replaced_.end(),
      [](const auto& a, const auto& b) { return a.second.last_used < b.second.last_used; }));
  return true;
}

void PreloadedTensors::DropUnused(Clock::time_point now) {
  HeldVersions dropped;
  const MutexLock lock(mutex_);
  for (auto next = replaced_.begin(); next != replaced_.end();) {
    const auto old = next++;
    if (now - old->second.last_used >= kUnusedFor) dropped.insert(replaced_.extract(old));
  }
}

std::vector<std::string> PreloadedTensors::Names() const {
  const MutexLock lock(mutex_);
  std::vector<std::string> names;
  for (const auto& [name, tensor] : named_) {
    if (tensor.ok()) names.push_back(name);
  }
  return names;
}

int64_t PreloadedTensors::size() const {
  const MutexLock lock(mutex_);
  return std::count_if(named_.begin(), named_.end(),
                       [](const auto& entry) { return entry.second.ok(); });
}

}  // namespace matlane::server
