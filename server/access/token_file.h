#ifndef MATLANE_SERVER_ACCESS_TOKEN_FILE_H_
#define MATLANE_SERVER_ACCESS_TOKEN_FILE_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace matlane::server {

// Priorities run from minus this to this.
inline constexpr int kMaxPriority = 10;

struct TeamRule {
  std::string name;
  std::vector<std::string> tokens;
  std::optional<int64_t> memory_quota;
  // A call that asks for more gets this.
  int max_priority = kMaxPriority;

  bool operator==(const TeamRule&) const = default;
};

// docs/security.md gives the format. An error starts with the path, and never repeats a token.
absl::StatusOr<std::vector<TeamRule>> ReadTokenFile(const std::string& path);

}  // namespace matlane::server

#endif  // MATLANE_SERVER_ACCESS_TOKEN_FILE_H_
