#include "server/config.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "tensor/sizes.h"

namespace matlane::server {

int64_t DefaultMemoryLimit() {
  int64_t available = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  // cgroup v2, then v1. An unlimited v2 group says "max", which does not parse.
  for (const char* path :
       {"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"}) {
    if (int64_t limit = 0; std::ifstream(path) >> limit) available = std::min(available, limit);
  }
  return available / 2;
}

int AvailableCores() {
  cpu_set_t allowed;
  int64_t cores = sched_getaffinity(0, sizeof(allowed), &allowed) == 0
                      ? CPU_COUNT(&allowed)
                      : sysconf(_SC_NPROCESSORS_ONLN);
  int64_t quota = 0;
  int64_t period = 0;
  if (std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period) {
    cores = std::min(cores, CeilDiv(quota, period));
  }
  return static_cast<int>(cores);
}

}  // namespace matlane::server
