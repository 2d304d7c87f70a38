// The C++ client.
//
//   absl::StatusOr<matlane::Client> client = matlane::Client::Connect("127.0.0.1:50051");
//   absl::StatusOr<matlane::Reply> reply = client->Gemm(a, b, {.trans_b = true});
//   matlane::PendingReply pending = client->async().Softmax(scores);
//
// Errors carry the server's gRPC code and message.

#ifndef MATLANE_CLIENT_H_
#define MATLANE_CLIENT_H_

#include <chrono>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "matlane/operators.h"
#include "matlane/packed.h"
#include "matlane/reply.h"

namespace matlane {

namespace internal {
class Connection;
}

struct ConnectOptions {
  // How long a silent server is waited for. A refused connection fails at once.
  std::chrono::nanoseconds timeout = std::chrono::seconds(5);
};

// GetInfoReply in proto/matlane/v1/service.proto explains each field.
struct ServerInfo {
  std::string version;
  std::string backend;
  std::string device;
  int streams = 0;
  std::vector<std::string> operators;
  int max_rank = 0;
  int64_t max_message_bytes = 0;
  int max_batch = 0;
  int64_t memory_limit_bytes = 0;
  int64_t memory_in_use_bytes = 0;
  int64_t device_memory_limit_bytes = 0;
  int64_t device_memory_in_use_bytes = 0;
};

// The operators, returning without waiting. Valid as long as the Client it came from.
class AsyncClient final : public Operators<PendingReply> {
 private:
  friend class Client;
  explicit AsyncClient(internal::Connection& connection) : connection_(&connection) {}
  PendingReply Send(const internal::Request& request) const override;

  internal::Connection* connection_;
};

// A connection to a server, with operators that wait for their reply. Thread-safe.
class Client final : public Operators<absl::StatusOr<Reply>> {
 public:
  // `address` is HOST:PORT or unix:PATH. Fails, naming it, unless a server answers.
  static absl::StatusOr<Client> Connect(const std::string& address,
                                        const ConnectOptions& options = {});

  Client(Client&& other) noexcept;
  Client& operator=(Client&& other) noexcept;
  // Cancels the calls under way, and waits for their callbacks.
  ~Client();

  AsyncClient async() const { return AsyncClient(*connection_); }

  absl::StatusOr<ServerInfo> GetInfo(const CallOptions& call = {}) const;

 private:
  explicit Client(std::unique_ptr<internal::Connection> connection);
  absl::StatusOr<Reply> Send(const internal::Request& request) const override;

  std::unique_ptr<internal::Connection> connection_;
};

}  // namespace matlane

#endif  // MATLANE_CLIENT_H_
