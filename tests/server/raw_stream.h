#ifndef MATLANE_TESTS_SERVER_RAW_STREAM_H_
#define MATLANE_TESTS_SERVER_RAW_STREAM_H_

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "tests/server/test_server.h"

namespace matlane::server {

// Any RPC as a stock client's stream of bytes.
class RawStream {
 public:
  using Metadata = std::map<std::string, std::string>;

  // `method` is one of the tensor service, or a whole path.
  RawStream(const TestServer& server, const std::string& method, const Metadata& metadata = {});
  ~RawStream();

  // False once the RPC has ended.
  bool Write(const std::string& message);
  void CloseWriting();
  void Cancel();

  std::optional<std::string> ReadBytes();
  template <typename Message>
  std::optional<Message> Read() {
    const std::optional<std::string> bytes = ReadBytes();
    Message message;
    return bytes && message.ParseFromString(*bytes) ? std::optional(message) : std::nullopt;
  }

  // Closes the writing side, and drops what is left to read.
  absl::Status Finish();
  // After Finish. Empty if it is absent.
  std::string Trailer(const std::string& key) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace matlane::server

#endif  // MATLANE_TESTS_SERVER_RAW_STREAM_H_
