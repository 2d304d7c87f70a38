#ifndef MATLANE_REPLY_H_
#define MATLANE_REPLY_H_

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "matlane/handle.h"
#include "matlane/tensor.h"

namespace matlane {

// What an operator gives.
struct Reply {
  // At least one. Only programs, TopK and the gradients have more.
  std::vector<Tensor> results;
  // How long the call waited for the device, how long its batch ran, and how many calls that held.
  double queue_seconds = 0;
  double compute_seconds = 0;
  int batch_size = 0;
  // The call's id in the server's log, where it is written as 16 hexadecimal digits.
  uint64_t request_id = 0;
  // From a saved program: each result's name, and the version that ran.
  std::vector<std::string> output_names;
  std::string program_version;

  const Tensor& result() const { return results.front(); }
  // Null if no result has that name.
  const Tensor* output(const std::string& name) const;
};

// If a call failed only because the server stayed full for ConnectOptions::retry_for: how long the
// server suggests waiting before another try.
std::optional<std::chrono::nanoseconds> RetryAfter(const absl::Status& status);

// A call under way. Copies refer to the same call, and dropping them does not cancel it.
// Thread-safe.
class PendingReply {
 public:
  class State;
  explicit PendingReply(std::shared_ptr<State> state) : state_(std::move(state)) {}

  bool ready() const;
  absl::StatusOr<Reply> Wait() const;

  // Calls `callback` with the outcome: here if it is ready, or else on one of the client's threads,
  // where it may start calls but must neither block nor destroy the client.
  void Then(std::function<void(const absl::StatusOr<Reply>&)> callback) const;

  // The outcome is CANCELLED, unless the reply comes first.
  void Cancel() const;

 private:
  std::shared_ptr<State> state_;
};

}  // namespace matlane

#endif  // MATLANE_REPLY_H_
