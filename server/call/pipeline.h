#ifndef MATLANE_SERVER_CALL_PIPELINE_H_
#define MATLANE_SERVER_CALL_PIPELINE_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "server/call/call.h"
#include "server/call/resources.h"
#include "server/queue/dispatcher.h"

namespace matlane::server {

// The one path of every call: receive, plan, admit, prepare, queue, batch, run, reply. It knows no
// transport. No method waits, and no thread is held by a waiting call.
class Pipeline final : Dispatcher::Runner {
 public:
  // `on_device_failure` is called, perhaps more than once, after the backend's health turns bad.
  Pipeline(Resources& resources, std::function<void()> on_device_failure);
  // Every call must have had its response.
  ~Pipeline() override;

  // Reserves memory for a request that has not been read, and then has the call read it. A request
  // of undeclared size reserves the whole message limit, so only a few are read at a time.
  void Receive(Call& call, std::optional<int64_t> declared_bytes);

  // Takes a call whose request has arrived the rest of the way. It may stay queued until Start, so
  // that calls that arrive together run together.
  void Submit(Call& call, int64_t request_bytes);
  // May run a tiny batch, and respond to its calls, on this thread.
  void Start() { dispatcher_.Start(); }

  // Responds with an error to a call that has not been submitted.
  void Refuse(Call& call, const absl::Status& reason);

  // At any time while the call is alive. It still gets its one response.
  void Cancel(Call& call);

  // If the device has failed, fails every call from now on. It can fail outside a batch too.
  absl::Status CheckDevice();

  int64_t device_queue_depth() const { return dispatcher_.depth(); }
  // Whether the device and the host threads are each idle, or have got on since the last call.
  bool Advanced();
  // How long a caller that got this status should wait before trying again, if that may help.
  std::optional<Clock::duration> RetryAfter(const absl::Status& status) const;

 private:
  void Run(int stream, std::span<Job* const> batch, Pause pause) override;
  void Drop(Job& job, const absl::Status& reason) override;

  // Where a call is prepared: on the thread that brought it, in a host task that only passes over
  // its operands, or in one that may sort them.
  enum class Task { kInline, kPass, kSort };

  // False if the call was refused instead.
  bool StartReading(Call& call, int64_t bytes);
  // Lets `next`, if any, read its unsized request, and passes the turn on if it is refused.
  void UseTurn(Job* next);
  void EndReading(Call& call);

  // Each moves on to a longer task when the work turns out to be too much for the one it is in.
  void Plan(Call& call, Task task, Pause pause);
  void PrepareAndQueue(Call& call, Task task, Pause pause);
  void PrepareAfter(Call& call, Task task);

  absl::Status Admit(Call& call) const;
  void Finish(Call& call, absl::Status status);

  Resources& resources_;
  const std::function<void()> on_device_failure_;
  const bool needs_host_threads_cores_;

  Dispatcher dispatcher_;
};

}  // namespace matlane::server

#endif  // MATLANE_SERVER_CALL_PIPELINE_H_
