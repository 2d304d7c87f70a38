#ifndef MATLANE_CLIENT_CPP_CONNECTION_H_
#define MATLANE_CLIENT_CPP_CONNECTION_H_

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/mutex.h"
#include "client/cpp/effort.h"
#include "client/cpp/leases.h"
#include "client/cpp/messages.h"
#include "client/cpp/transfers.h"
#include "matlane/client.h"

namespace matlane::internal {

class Multiplexer;

// A client's blocking calls: which replica each goes to, what is uploaded ahead and downloaded
// after, and what is sent again. Thread-safe.
class Connection {
 public:
  static absl::StatusOr<std::unique_ptr<Connection>> Open(const std::string& address,
                                                          const ConnectOptions& options);
  ~Connection();

  absl::StatusOr<v1::GetInfoReply> GetInfo(Effort& effort);
  absl::StatusOr<Reply> Call(const Request& request, Effort& effort);
  absl::StatusOr<Handle> Put(const Tensor& tensor, bool restore, Effort& effort);
  absl::StatusOr<Tensor> Get(const Handle& handle, Effort& effort);
  absl::Status Release(const Handle& handle, Effort& effort);
  absl::StatusOr<Handle> Describe(const v1::ResidentTensor& id, Effort& effort);

  // The rest is for the asynchronous calls, which come here whenever one RPC is not enough.

  Multiplexer& multiplexer() { return *multiplexer_; }
  Channels& channels() { return *channels_; }
  Clock::duration retry_for() const;
  int64_t most_inline_bytes() const { return std::min(link_.max_message_bytes, kMostInlineBytes); }

  // Where a request goes if all is well. Empty for any replica.
  std::string ReplicaFor(const Request& request);
  absl::StatusOr<Reply> Decode(const Request& request, v1::OperatorReply& message,
                               const std::string& replica);
  // Downloads the results that were kept only for being large, and sends the call again if they
  // are gone.
  absl::StatusOr<Reply> Collect(const Request& request, Reply reply, Effort& effort);

 private:
  using Leases = std::vector<Lease*>;

  explicit Connection(std::unique_ptr<Channels> channels);

  // Repeats `attempt` while it gets no answer or the server is full. It is told the replica to use,
  // at which `leases` have been restored if need be: any, unless there are leases or `at_home` is
  // set.
  absl::Status Replay(Effort& effort, const Leases& leases, bool at_home,
                      absl::FunctionRef<absl::Status(const std::string& replica)> attempt);
  absl::StatusOr<std::string> Route(Effort& effort, const Leases& leases, bool at_home, bool doubt);
  absl::StatusOr<std::string> Home(Effort& effort, bool doubt);
  absl::Status Restore(Effort& effort, Lease& lease, const std::string& replica, bool doubt);

  Leases LeasesOf(const Request& request, bool& at_home) const;
  Lease* OwnLease(const Handle& handle) const;
  absl::StatusOr<Handle> Adopt(const v1::ResidentTensor& resident, const std::string& replica,
                               std::optional<Tensor> source = {});
  absl::StatusOr<v1::GetInfoReply> AskInfo(Effort& effort, std::string& replica);
  absl::StatusOr<Reply> Attempt(const Request& request, Effort& effort, std::string replica);
  absl::Status DownloadLarge(const Request& request, Reply& reply, Effort& effort);

  const std::unique_ptr<Channels> channels_;
  Link link_;
  Mutex mutex_;
  // The replica on which new handles are made.
  std::string home_ ABSL_GUARDED_BY(mutex_);
  std::shared_ptr<LeaseKeeper> keeper_;
  std::unique_ptr<Multiplexer> multiplexer_;
};

}  // namespace matlane::internal

#endif  // MATLANE_CLIENT_CPP_CONNECTION_H_
