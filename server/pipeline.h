#ifndef MATLANE_SERVER_PIPELINE_H_
#define MATLANE_SERVER_PIPELINE_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "kernels/backend.h"
#include "server/call.h"
#include "server/config.h"
#include "server/metrics.h"
#include "server/queue/dispatcher.h"
#include "server/queue/executor.h"
#include "server/queue/turnstile.h"

namespace matlane::server {

// The one path of every call: receive, plan, admit, prepare, queue, batch, run, reply. It knows no
// transport. No method waits, and no thread is held by a waiting call.
class Pipeline final : Dispatcher::Runner {
 public:
  // `on_device_failure` is called, perhaps more than once, after the backend's health turns bad.
  Pipeline(const Config& config, const std::vector<std::string>& operators,
           kernels::Backend& backend, std::function<void()> on_device_failure);
  // Every call must have had its response.
  ~Pipeline() override { metrics_.StopServing(); }

  // Reserves memory for a request that has not been read, and then has the call read it. A request
  // of undeclared size reserves the whole message limit, so only a few are read at a time.
  void Receive(Call& call, std::optional<int64_t> declared_bytes);

  // Takes a call whose request has arrived the rest of the way.
  void Submit(Call& call, int64_t request_bytes);

  // Responds with an error to a call that has been received but not submitted.
  void Refuse(Call& call, const absl::Status& reason);

  // At any time while the call is alive. It still gets its one response.
  void Cancel(Call& call);

  MemoryBudget& budget() { return budget_; }
  Metrics& metrics() { return metrics_; }
  Levels levels() const;
  int64_t max_message_size() const { return max_message_size_; }

 private:
  void Run(int worker, std::span<Job* const> batch, absl::FunctionRef<void()> pause) override;
  void Drop(Job& job, const absl::Status& reason) override;

  // Runs `task` here if `bytes` are few, and on the host threads if not.
  template <typename Task>
  void OnHost(int64_t bytes, Task task);

  // False if the call was refused instead.
  bool StartReading(Call& call, int64_t bytes);
  // Lets `next`, if any, read its unsized request, and passes the turn on if it is refused.
  void UseTurn(Job* next);
  void EndReading(Call& call);
  void Plan(Call& call);
  absl::Status Admit(Call& call, const PlannedCall& planned);
  void PrepareAndQueue(Call& call, PlannedCall planned, int64_t most_bytes);
  absl::Status Prepare(Call& call, const PlannedCall& planned, int64_t most_bytes);
  absl::Status CheckReplySize(int64_t bytes) const;
  void Finish(Call& call, const absl::Status& status);

  kernels::Backend& backend_;
  const std::function<void()> on_device_failure_;
  const int64_t max_message_size_;
  MemoryBudget budget_;
  Turnstile unsized_reads_;
  Metrics metrics_;
  Executor host_threads_;
  Dispatcher dispatcher_;
};

}  // namespace matlane::server

#endif  // MATLANE_SERVER_PIPELINE_H_
