#ifndef MATLANE_CLIENT_CPP_CONNECTION_H_
#define MATLANE_CLIENT_CPP_CONNECTION_H_

#include <grpcpp/generic/generic_stub.h>

#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_set>

#include "absl/status/status.h"
#include "client/cpp/request.h"

namespace matlane::internal {

// Unary calls of the tensor service over one channel. Thread-safe.
class Connection {
 public:
  // Fills in a message from the reply, or gives the call's error.
  using ParseReply = std::function<absl::Status(google::protobuf::Message&)>;

  explicit Connection(const std::string& address);
  // Cancels the calls under way, and waits for their callbacks.
  ~Connection();

  absl::Status Call(const Request& request, google::protobuf::Message& reply);

  // Calls `done` once, perhaps before returning. Returns a function that cancels the call.
  std::function<void()> Start(const Request& request, std::function<void(const ParseReply&)> done);

 private:
  struct Rpc;

  absl::Status Finish(Rpc& rpc, const grpc::Status& status, google::protobuf::Message& reply) const;

  const std::string address_;
  grpc::GenericStub stub_;
  std::mutex mutex_;
  std::condition_variable idle_;
  // All guarded by mutex_. A call is counted for longer than it is listed: until it is destroyed.
  std::unordered_set<std::shared_ptr<Rpc>> under_way_;
  int64_t unfinished_ = 0;
  bool closing_ = false;
};

}  // namespace matlane::internal

#endif  // MATLANE_CLIENT_CPP_CONNECTION_H_
