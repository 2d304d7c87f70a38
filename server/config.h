#ifndef MATLANE_SERVER_CONFIG_H_
#define MATLANE_SERVER_CONFIG_H_

#include <cstdint>
#include <string>

#include "server/queue/batch_queue.h"

namespace matlane::server {

// The least of the machine's memory and the limits on this process's cgroups.
int64_t AvailableMemory();

// The cores that this process may use, by its affinity and its cgroups' quotas.
int AvailableCores();

struct Config {
  // HOST:PORT, where port 0 picks a free one, or unix:PATH.
  std::string listen = "127.0.0.1:50051";
  // Likewise, or "off".
  std::string metrics_listen = "127.0.0.1:9464";
  int64_t memory_limit = AvailableMemory() / 2;
  // Lowered to half of memory_limit if it is more, since a message is held twice while parsed.
  int64_t max_message_size = 16 << 20;
  BatchPolicy batching;
  // How long a resident tensor lives unless it is renewed.
  Clock::duration lease = std::chrono::seconds(60);
  // A folder of tensor files, or empty.
  std::string preload;

  // A call whose client stops sending or reading for this long is cancelled.
  Clock::duration stall_timeout = std::chrono::seconds(60);
  // Clients reconnect this often, and so find new replicas. 0 means never.
  Clock::duration max_connection_age = std::chrono::minutes(5);
  // Lowered to three quarters of the descriptors that the process may have.
  int max_connections = 10'000;
  // Same-host lanes. Lowered to a sixteenth of those descriptors. 0 turns them off.
  int max_lanes = 1024;
  // Health turns NOT_SERVING while a thread that should never wait has been stuck for this long.
  Clock::duration thread_patience = std::chrono::seconds(10);
  // Likewise for the workers, which show progress only between steps. A step on a GPU may be long.
  Clock::duration worker_patience = std::chrono::minutes(5);
  // When stopping: how long to go on serving while not ready, and then to wait for calls under way.
  Clock::duration shutdown_grace = {};
  Clock::duration drain_timeout = std::chrono::seconds(10);
  // HOST:PORT for the health service alone, without TLS; or "off".
  std::string health_listen = "off";

  // PEM files, or empty. With a client CA, every client needs a certificate from it.
  std::string tls_cert;
  std::string tls_key;
  std::string tls_client_ca;
  // Empty if callers need no token.
  std::string token_file;
};

}  // namespace matlane::server

#endif  // MATLANE_SERVER_CONFIG_H_
