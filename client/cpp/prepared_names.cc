#include "client/cpp/prepared_names.h"

#include "absl/strings/match.h"

namespace matlane::internal {
namespace {

// Past this all are forgotten, which costs each program that still lives one whole request.
constexpr size_t kMostNames = 4096;

}  // namespace

std::string PreparedNames::Find(const EncodedProgram& program) const {
  const MutexLock lock(mutex_);
  const auto found = names_.find(program.id);
  return found != names_.end() ? found->second : "";
}

void PreparedNames::Remember(const EncodedProgram& program, const std::string& name) {
  const MutexLock lock(mutex_);
  if (names_.size() == kMostNames) names_.clear();
  names_[program.id] = name;
}

void PreparedNames::Forget(const EncodedProgram& program) {
  const MutexLock lock(mutex_);
  names_.erase(program.id);
}

bool IsUnknownProgram(const absl::Status& status) {
  // A replica of version 0.1 ignores the name, and so sees an empty program.
  return absl::IsFailedPrecondition(status) ||
         (absl::IsInvalidArgument(status) &&
          absl::EndsWith(status.message(), "the program has no outputs"));
}

}  // namespace matlane::internal
