#ifndef MATLANE_CALL_OPTIONS_H_
#define MATLANE_CALL_OPTIONS_H_

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace matlane {

// How far a tensor that travels in chunks has come.
struct Progress {
  bool uploading = false;
  int64_t done_bytes = 0;
  int64_t total_bytes = 0;
};

// What any call may ask for.
struct CallOptions {
  std::optional<std::chrono::nanoseconds> timeout;
  // From -10 to 10.
  int priority = 0;
  // Return the same bits on the same server, whatever the call is batched with.
  bool reproducible = false;
  // Labels the call in logs, errors and profiler ranges.
  std::string name;
  // Leave the results on the server, and return a Handle for each.
  bool keep = false;
  // An asynchronous call copies its operands before it returns, unless the caller promises with
  // this to leave them alive and unchanged until the outcome is known, which may then come late, if
  // they are being sent. A blocking call never copies a large operand.
  bool lend_operands = false;
  // A W3C trace context header, whose trace id the server logs with the call.
  std::string traceparent;
  // Called after each chunk of an upload or a download.
  std::function<void(const Progress&)> on_progress;
  // In place of `keep`: the places of the results to leave on the server. The others are returned.
  std::vector<int> keep_results;
  // The same for a saved program's outputs, by name.
  std::vector<std::string> keep_outputs;
};

}  // namespace matlane

#endif  // MATLANE_CALL_OPTIONS_H_
