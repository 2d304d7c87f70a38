#ifndef MATLANE_SERVER_CALL_RESOURCES_H_
#define MATLANE_SERVER_CALL_RESOURCES_H_

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/timers.h"
#include "kernels/backend.h"
#include "server/access/teams.h"
#include "server/config.h"
#include "server/observe/metrics.h"
#include "server/queue/host_work.h"
#include "server/store/store.h"

namespace matlane::server {

// The objects that stand for a call, here and in gRPC, however small its tensors.
inline constexpr int64_t kCallOverheadBytes = 16 << 10;

// Up to this size, parsing, preparing or encoding costs less than handing it to another thread.
inline constexpr int64_t kInlineBytes = 64 << 10;

// A message is held twice while it is parsed.
inline constexpr int64_t kParsingCopies = 2;

// A team's requests of undeclared size may hold one part in this many of its memory while they are
// read.
inline constexpr int64_t kUnsizedShare = 4;

// Who makes a call.
struct Caller {
  // Null if the call could not be authenticated.
  Team* team = nullptr;
  // From W3C's traceparent, or empty.
  std::string trace_id;
  // From the metadata matlane-client-id, or 0.
  uint64_t client_id = 0;
};

// Empty for a header that is not valid, as W3C's Trace Context asks.
std::string TraceIdOf(std::string_view traceparent);

// Work for which no priority is given, or known yet, has the default one.
inline HostWork::Account AccountOf(Team& team, int priority = 0) {
  return {team.id, std::min<int>(priority, team.max_priority), &team.compute_seconds};
}

// How many long host tasks run at once.
int HostThreads();

// How many threads poll for each transport. The other cores are for computing.
int PollingThreads();

// What all kinds of call share. Thread-safe.
class Resources {
 public:
  // A method is an index into `methods`, the RPCs' names.
  Resources(const Config& config, kernels::Backend& backend, std::vector<std::string> methods,
            std::function<int64_t()> device_queue_depth);

  Levels levels() const;

  uint64_t NewRequestId() { return next_request_id_++; }

  // Counts and logs a finished call. `name` is the caller's label.
  void Record(int method, const Caller& caller, uint64_t request_id, const std::string& name,
              const absl::Status& status, int batch_size = 0);

  // What a team may use, by its quota and the budget.
  int64_t MemoryOf(const Team& team) const { return std::min(team.memory.limit(), budget.limit()); }
  // What to set aside for a message of undeclared size. A small quota could not hold the limit.
  int64_t UnsizedBytes(const Team& team) const {
    return std::min(max_message_size, team.memory.limit() / kUnsizedShare);
  }

  // `subject` is the start of a sentence, such as "the request is ".
  absl::Status CheckMessageSize(const char* subject, int64_t bytes) const;

  // Runs `task` on a host thread, in the team's turn. `cost` is an estimate of its time.
  void PostToHost(Team& team, Clock::duration cost, HostWork::Function task) {
    host.Post(AccountOf(team), cost, std::move(task));
  }

  // For a task that takes about as long as copying `bytes`. It runs here if they are few.
  template <typename Task>
  void OnHost(Team& team, int64_t bytes, Task task) {
    if (bytes <= kInlineBytes) return task();
    PostToHost(team, CopyTime(bytes), [task = std::move(task)](Pause) { task(); });
  }

  const Config config;
  const int64_t max_message_size;
  const std::vector<std::string> methods;
  kernels::Backend& backend;
  MemoryBudget budget;
  // The resident tensors' part of it.
  MemoryBudget all_residents;
  Teams teams;
  Store store;
  Timers timers;
  Metrics metrics;
  ProgramUsage program_usage;
  HostWork host;

 private:
  const std::function<int64_t()> device_queue_depth_;
  std::atomic<uint64_t> next_request_id_;
};

// As it is written in logs and metadata.
std::string FormatRequestId(uint64_t id);

}  // namespace matlane::server

#endif  // MATLANE_SERVER_CALL_RESOURCES_H_
