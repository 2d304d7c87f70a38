#ifndef MATLANE_SERVER_CGROUP_H_
#define MATLANE_SERVER_CGROUP_H_

#include <cstdint>
#include <filesystem>
#include <optional>

namespace matlane::server {

struct CgroupLimits {
  std::optional<int64_t> memory_bytes;
  // The CPU quota, rounded up.
  std::optional<int64_t> cores;
};

// The tightest limits on this process's control groups and their ancestors, of version 1 or 2.
// `root` is where /proc and the groups' mounts are found.
CgroupLimits ReadCgroupLimits(const std::filesystem::path& root = "/");

}  // namespace matlane::server

#endif  // MATLANE_SERVER_CGROUP_H_
