#ifndef MATLANE_CLIENT_CPP_CONNECTION_H_
#define MATLANE_CLIENT_CPP_CONNECTION_H_

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/mutex.h"
#include "client/cpp/call_context.h"
#include "client/cpp/leases.h"
#include "client/cpp/messages.h"
#include "client/cpp/prepared_names.h"
#include "client/cpp/settings.h"
#include "client/cpp/transport/transport.h"
#include "matlane/client.h"

namespace matlane::internal {

class LanePool;
class LaneStreams;
class Multiplexer;

// A client's blocking calls: which replica each goes to, what is uploaded ahead and downloaded
// after, and what is sent again. Thread-safe.
class Connection {
 public:
  static absl::StatusOr<std::unique_ptr<Connection>> Open(const std::string& address,
                                                          const ConnectOptions& options);
  ~Connection();

  absl::StatusOr<v1::GetInfoReply> GetInfo(CallContext& context);
  absl::StatusOr<Reply> Call(const Request& request, CallContext& context);
  // The same, but if many threads make small calls over gRPC, they share the multiplexer's streams.
  absl::StatusOr<Reply> BlockingCall(Request request);
  absl::StatusOr<Handle> Put(const Tensor& tensor, const PutOptions& options, CallContext& context);
  absl::StatusOr<Tensor> Get(const Handle& handle, CallContext& context);
  absl::Status Release(const Handle& handle, CallContext& context);
  absl::StatusOr<Handle> Describe(const v1::ResidentTensor& id, CallContext& context);
  absl::StatusOr<v1::DescribeProgramReply> DescribeProgram(const std::string& name,
                                                           CallContext& context);

  // The rest is for the asynchronous calls, which come here whenever one RPC is not enough.

  Multiplexer& multiplexer() { return *multiplexer_; }
  Transport& transport() { return *transport_; }
  Clock::duration retry_for() const { return settings_.options.retry_for; }
  int64_t most_inline_bytes() const { return std::min(max_message_bytes_, kMostInlineBytes); }

  // As the transport's, but on a lane if one can be had.
  std::unique_ptr<ExecuteStream> NewExecuteStream(const Replica& replica,
                                                  int64_t most_message_bytes,
                                                  ExecuteStream::Listener& listener);
  // A call on a stream was refused for want of room.
  void OnServerFull();
  // Where a request goes if all is well. Empty for any replica.
  Replica ReplicaFor(const Request& request);
  // Empty unless the request runs a program that a server has kept.
  std::string PreparedName(const Request& request) const;
  // Also adopts the reply's handles, and remembers its name for the program.
  absl::StatusOr<Reply> Decode(const Request& request, v1::OperatorReply& message,
                               const Replica& replica, const SharedReader& shared = nullptr);
  // Downloads the results that were kept only for being large, and sends the call again if they
  // are gone.
  absl::StatusOr<Reply> Collect(const Request& request, Reply reply, CallContext& context);

 private:
  using Leases = std::vector<Lease*>;

  Connection(Settings settings, std::unique_ptr<Transport> transport);

  // Repeats `attempt` while it gets no answer or the server is full. It is told the replica to use,
  // at which `leases` have been restored if need be: any, unless there are leases or `at_home` is
  // set.
  absl::Status Replay(CallContext& context, const Leases& leases, bool at_home,
                      absl::FunctionRef<absl::Status(const Replica& replica)> attempt);
  absl::StatusOr<Replica> Route(CallContext& context, const Leases& leases, bool at_home,
                                bool doubt);
  absl::StatusOr<Replica> Home(CallContext& context, bool doubt);
  absl::Status Restore(CallContext& context, Lease& lease, const Replica& replica, bool doubt);

  Leases LeasesOf(const Request& request, bool& at_home) const;
  Lease* OwnLease(const Handle& handle) const;
  absl::StatusOr<Handle> Adopt(const v1::ResidentTensor& resident, const Replica& replica,
                               std::optional<Source> source = {});
  absl::StatusOr<v1::GetInfoReply> AskInfo(CallContext& context, Replica& replica);
  absl::StatusOr<Uploaded> Upload(CallContext& context, const Replica& replica,
                                  const Tensor& tensor, bool share,
                                  std::optional<int64_t> call_bytes = {});
  // Encodes the request. If it is too large for a message, its largest operands are uploaded first
  // and added to `staged`, and `replica` becomes the one that has them.
  absl::StatusOr<WireWriter> EncodeToFit(const Request& request, std::string_view prepared_name,
                                         CallContext& context, Replica& replica, Staged& staged);
  absl::StatusOr<Reply> Attempt(const Request& request, CallContext& context,
                                const Replica& replica);
  // ABORTED if the call should go over gRPC instead.
  absl::StatusOr<Reply> AttemptOnLane(const Request& request, CallContext& context,
                                      Replica replica);
  absl::StatusOr<Reply> AttemptOverGrpc(const Request& request, CallContext& context,
                                        Replica replica);
  absl::Status DownloadLarge(const Request& request, Reply& reply, CallContext& context);

  const Settings settings_;
  const std::unique_ptr<Transport> transport_;
  std::atomic<int> blocking_calls_ = 0;
  // Null unless the server is on this machine, and offers lanes.
  std::unique_ptr<LanePool> lanes_;
  std::unique_ptr<LaneStreams> lane_streams_;
  // The server's limits.
  int64_t max_message_bytes_ = 0;
  int max_upload_parts_ = 0;
  PreparedNames prepared_names_;
  Mutex mutex_;
  // The replica on which new handles are made.
  Replica home_ ABSL_GUARDED_BY(mutex_);
  std::shared_ptr<LeaseKeeper> keeper_;
  std::unique_ptr<Multiplexer> multiplexer_;
};

}  // namespace matlane::internal

#endif  // MATLANE_CLIENT_CPP_CONNECTION_H_
