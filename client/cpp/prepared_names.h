#ifndef MATLANE_CLIENT_CPP_PREPARED_NAMES_H_
#define MATLANE_CLIENT_CPP_PREPARED_NAMES_H_

#include <cstdint>
#include <string>
#include <unordered_map>

#include "absl/status/status.h"
#include "base/mutex.h"
#include "client/cpp/encoded_program.h"

namespace matlane::internal {

// The names under which the servers behind one address have kept programs. Thread-safe.
class PreparedNames {
 public:
  // Empty if the program must be sent whole.
  std::string Find(const EncodedProgram& program) const;
  void Remember(const EncodedProgram& program, const std::string& name);
  void Forget(const EncodedProgram& program);

 private:
  mutable Mutex mutex_;
  std::unordered_map<uint64_t, std::string> names_ ABSL_GUARDED_BY(mutex_);
};

// Whether this answer to a run by name asks for the program whole.
bool IsUnknownProgram(const absl::Status& status);

}  // namespace matlane::internal

#endif  // MATLANE_CLIENT_CPP_PREPARED_NAMES_H_
