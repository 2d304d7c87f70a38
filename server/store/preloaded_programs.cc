#include "server/store/preloaded_programs.h"

#include "absl/strings/str_cat.h"
#include "server/store/preloaded_tensors.h"

namespace matlane::server {

void PreloadedPrograms::Set(Named named, std::map<std::string, absl::Status> not_loaded) {
  const MutexLock lock(mutex_);
  named_.swap(named);
  not_loaded_.swap(not_loaded);
}

absl::StatusOr<std::shared_ptr<const PreloadedProgram>> PreloadedPrograms::Find(
    const std::string& name) const {
  const MutexLock lock(mutex_);
  if (const auto found = named_.find(name); found != named_.end()) return found->second;
  if (const auto error = not_loaded_.find(name); error != not_loaded_.end()) return error->second;
  return absl::NotFoundError(absl::StrCat("no preloaded program is named ", QuotedName(name),
                                          "; the server has ", named_.size(), " (--preload)"));
}

std::vector<std::string> PreloadedPrograms::Names() const {
  const MutexLock lock(mutex_);
  std::vector<std::string> names;
  names.reserve(named_.size());
  for (const auto& entry : named_) names.push_back(entry.first);
  return names;
}

}  // namespace matlane::server
