#ifndef MATLANE_SERVER_CONFIG_H_
#define MATLANE_SERVER_CONFIG_H_

#include <cstdint>
#include <string>

#include "server/queue/batch_queue.h"

namespace matlane::server {

// Half of the memory that the machine, or this process's cgroup, has.
int64_t DefaultMemoryLimit();

// The cores that this process may use, by its affinity and its cgroup's quota.
int AvailableCores();

struct Config {
  // HOST:PORT, where port 0 picks a free one, or unix:PATH.
  std::string listen = "127.0.0.1:50051";
  // HOST:PORT, or "off".
  std::string metrics_listen = "127.0.0.1:9464";
  int64_t memory_limit = DefaultMemoryLimit();
  // Lowered to half of memory_limit if it is more, since a message is held twice while parsed.
  int64_t max_message_size = 16 << 20;
  BatchPolicy batching;
};

}  // namespace matlane::server

#endif  // MATLANE_SERVER_CONFIG_H_
