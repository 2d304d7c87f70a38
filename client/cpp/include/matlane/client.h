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
#include "matlane/handle.h"
#include "matlane/operators.h"
#include "matlane/packed.h"
#include "matlane/preloaded_program.h"
#include "matlane/program.h"
#include "matlane/reply.h"

namespace matlane {

namespace internal {
class Connection;
}

// What is left unset comes from the environment's variables, which docs/clients.md lists.
struct ConnectOptions {
  static constexpr std::chrono::nanoseconds kUnset = std::chrono::nanoseconds::min();

  // How long a silent server is waited for. A refused connection fails at once.
  std::chrono::nanoseconds timeout = std::chrono::seconds(5);
  // Once connected: for how long a call is sent again if it gets no answer, or if the server is
  // full. By default MATLANE_RETRY_FOR, or 10 s.
  std::chrono::nanoseconds retry_for = kUnset;
  // Sent as a bearer token.
  std::string token;
  // Use TLS, trusting the system's certificates. Any of the next four implies it.
  bool tls = false;
  // PEM files: the CA to trust instead, and this client's own certificate and key.
  std::string tls_ca;
  std::string tls_cert;
  std::string tls_key;
  // The name that the server's certificate must have, if that is not the address's host.
  std::string tls_server_name;
  // Holds the token, if `token` is empty.
  std::string token_file;
  // Send the token without TLS even to an address that is not this machine's.
  bool allow_plaintext_token = false;
  // Without this, no variable is read.
  bool use_environment = true;
};

struct PutOptions {
  // Keep a copy here, and upload it again whenever the server turns out to have lost the tensor.
  bool restore = false;
  // If the team has already put the same tensor with `share`, get a handle to that one.
  bool share = false;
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
  int max_program_steps = 0;
  double lease_seconds = 0;
  int64_t resident_limit_bytes = 0;
  int64_t resident_bytes = 0;
  std::vector<std::string> preloaded;
  int max_upload_parts = 0;
  std::vector<std::string> preloaded_programs;
};

// The operators, returning without waiting. Calls share a stream, on which whatever is waiting
// travels together. Valid as long as the Client it came from.
class AsyncClient final : public Operators<PendingReply> {
 public:
  PendingReply Run(const Program& program, const std::vector<Tensor>& inputs,
                   const std::vector<Tensor>& outputs, const CallOptions& call = {}) const;
  PendingReply Run(const PreloadedProgram& program, const NamedTensors& inputs,
                   const CallOptions& call = {}) const;

 private:
  friend class Client;
  explicit AsyncClient(internal::Connection& connection) : connection_(&connection) {}
  PendingReply Send(internal::Request request) const override;

  internal::Connection* connection_;
};

// A connection to a server, with operators that wait for their reply. Thread-safe.
class Client final : public Operators<absl::StatusOr<Reply>> {
 public:
  // `address` is HOST:PORT or unix:PATH. Calls are spread over all of a host's addresses, or over a
  // list, as ipv4:10.0.0.1:50051,10.0.0.2:50051. Empty means MATLANE_SERVER, or else
  // 127.0.0.1:50051. Fails, naming it, unless a server answers.
  static absl::StatusOr<Client> Connect(const std::string& address = "",
                                        const ConnectOptions& options = {});

  Client(Client&& other) noexcept;
  Client& operator=(Client&& other) noexcept;
  // Cancels the calls under way, waits for their callbacks, and releases its handles.
  ~Client();

  AsyncClient async() const { return AsyncClient(*connection_); }

  absl::StatusOr<ServerInfo> GetInfo(const CallOptions& call = {}) const;

  // `outputs` are results of the program's steps, and become the reply's.
  absl::StatusOr<Reply> Run(const Program& program, const std::vector<Tensor>& inputs,
                            const std::vector<Tensor>& outputs, const CallOptions& call = {}) const;

  // A saved program from the server's --preload folder.
  absl::StatusOr<PreloadedProgram> DescribeProgram(const std::string& name,
                                                   const CallOptions& call = {}) const;
  // Runs its newest version. Reply::output finds the results by name.
  absl::StatusOr<Reply> Run(const PreloadedProgram& program, const NamedTensors& inputs,
                            const CallOptions& call = {}) const;

  // Makes a tensor resident. A sparse one is checked, sorted and summed, once. All of a client's
  // handles are on one replica, and a call that uses a lost one gets NOT_FOUND.
  absl::StatusOr<Handle> Put(const Tensor& tensor, const PutOptions& options = {},
                             const CallOptions& call = {}) const;
  absl::StatusOr<Tensor> Get(const Handle& handle, const CallOptions& call = {}) const;
  // Releases it now, for all copies. Calls that the server already has are not disturbed.
  absl::Status Release(const Handle& handle, const CallOptions& call = {}) const;
  // A tensor from the server's --preload folder, as it is now: the handle keeps that version.
  absl::StatusOr<Handle> Preloaded(const std::string& name, const CallOptions& call = {}) const;
  // Another client's tensor, by its Handle::token. It lives as long as its owner keeps it.
  absl::StatusOr<Handle> Borrow(const std::string& token, const CallOptions& call = {}) const;

 private:
  explicit Client(std::unique_ptr<internal::Connection> connection);
  absl::StatusOr<Reply> Send(internal::Request request) const override;

  std::unique_ptr<internal::Connection> connection_;
};

}  // namespace matlane

#endif  // MATLANE_CLIENT_H_
