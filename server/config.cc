#include "server/config.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>

#include "server/cgroup.h"

namespace matlane::server {

int64_t AvailableMemory() {
  const int64_t installed = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  return std::min(installed, ReadCgroupLimits().memory_bytes.value_or(installed));
}

int AvailableCores() {
  cpu_set_t allowed;
  const int64_t cores = sched_getaffinity(0, sizeof(allowed), &allowed) == 0
                            ? CPU_COUNT(&allowed)
                            : sysconf(_SC_NPROCESSORS_ONLN);
  return static_cast<int>(std::min(cores, ReadCgroupLimits().cores.value_or(cores)));
}

}  // namespace matlane::server
