#ifndef MATLANE_SERVER_RPC_EXECUTE_STREAM_H_
#define MATLANE_SERVER_RPC_EXECUTE_STREAM_H_

#include <memory>
#include <mutex>
#include <unordered_set>

#include "server/rpc/rpc.h"

namespace matlane::server {

// The open Execute streams. Thread-safe.
class ExecuteStreams {
 public:
  Rpc* Open(const RpcStart& start);

  // Each stream, now and later, answers the calls that it has read and ends as UNAVAILABLE.
  // Otherwise a stopping server would wait for clients to close them.
  void Drain();

 private:
  class Stream;

  std::mutex mutex_;
  // Both guarded by mutex_.
  std::unordered_set<std::shared_ptr<Stream>> open_;
  bool draining_ = false;
};

}  // namespace matlane::server

#endif  // MATLANE_SERVER_RPC_EXECUTE_STREAM_H_
