#include "server/cgroup.h"

#include <algorithm>
#include <fstream>
#include <string>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_split.h"
#include "tensor/sizes.h"

namespace matlane::server {
namespace {

namespace fs = std::filesystem;

using Fields = std::vector<std::string>;

// Of a list with commas.
bool Lists(const std::string& list, const std::string& item) {
  return absl::c_linear_search(Fields(absl::StrSplit(list, ',')), item);
}

// The mount table writes a space as \040.
fs::path Unescaped(const std::string& field) {
  std::string path;
  absl::CUnescape(field, &path);
  return path;
}

// The folders of this process's group, and of those ancestors that can be seen. `controller` names
// a version 1 hierarchy, and is empty for version 2.
std::vector<fs::path> GroupFolders(const fs::path& root, const std::string& controller) {
  fs::path group;
  std::ifstream memberships(root / "proc/self/cgroup");
  for (std::string line; std::getline(memberships, line);) {
    // ID:CONTROLLERS:GROUP
    const Fields fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() == 3 && Lists(fields[1], controller)) group = fields[2];
  }
  std::vector<fs::path> folders;
  std::ifstream mounts(root / "proc/self/mountinfo");
  for (std::string line; std::getline(mounts, line);) {
    // ID PARENT DEVICE TOP_GROUP MOUNT_POINT OPTIONS [TAG...] - TYPE SOURCE CONTROLLERS
    const Fields fields = absl::StrSplit(line, ' ');
    if (fields.size() < 10) continue;
    const std::string& type = fields[fields.size() - 3];
    if (controller.empty() ? type != "cgroup2"
                           : type != "cgroup" || !Lists(fields.back(), controller)) {
      continue;
    }
    const fs::path below = group.lexically_relative(Unescaped(fields[3]));
    if (below.empty() || *below.begin() == "..") continue;
    folders.push_back(root / Unescaped(fields[4]).relative_path());
    for (const fs::path& name : below) folders.push_back(folders.back() / name);
  }
  return folders;
}

// 0 if there is no such file, or it says "max".
int64_t NumberIn(const fs::path& file) {
  int64_t number = 0;
  std::ifstream(file) >> number;
  return number;
}

void Tighten(std::optional<int64_t>& limit, int64_t value) {
  if (value > 0) limit = std::min(limit.value_or(value), value);
}

void TightenCores(CgroupLimits& limits, int64_t quota, int64_t period) {
  if (quota > 0 && period > 0) Tighten(limits.cores, CeilDiv(quota, period));
}

}  // namespace

CgroupLimits ReadCgroupLimits(const fs::path& root) {
  CgroupLimits limits;
  for (const fs::path& folder : GroupFolders(root, "")) {
    Tighten(limits.memory_bytes, NumberIn(folder / "memory.max"));
    // Above this a process is not killed, but nearly stopped.
    Tighten(limits.memory_bytes, NumberIn(folder / "memory.high"));
    int64_t quota = 0;
    int64_t period = 0;
    std::ifstream(folder / "cpu.max") >> quota >> period;
    TightenCores(limits, quota, period);
  }
  for (const fs::path& folder : GroupFolders(root, "memory")) {
    Tighten(limits.memory_bytes, NumberIn(folder / "memory.limit_in_bytes"));
    // This covers the ancestors that a container cannot see.
    std::ifstream statistics(folder / "memory.stat");
    int64_t value = 0;
    for (std::string name; statistics >> name >> value;) {
      if (name == "hierarchical_memory_limit") Tighten(limits.memory_bytes, value);
    }
  }
  for (const fs::path& folder : GroupFolders(root, "cpu")) {
    TightenCores(limits, NumberIn(folder / "cpu.cfs_quota_us"),
                 NumberIn(folder / "cpu.cfs_period_us"));
  }
  return limits;
}

}  // namespace matlane::server
