#ifndef MATLANE_SERVER_RPC_EXECUTE_STREAM_H_
#define MATLANE_SERVER_RPC_EXECUTE_STREAM_H_

#include <memory>
#include <unordered_set>

#include "base/mutex.h"
#include "server/rpc/rpc.h"

namespace matlane::server {

class ExecuteSession;

// The open Execute streams. Thread-safe.
class ExecuteStreams {
 public:
  Rpc* Open(const RpcStart& start);

  // Each stream, now and later, answers the calls that it has read and ends as UNAVAILABLE.
  // Otherwise a stopping server would wait for clients to close them.
  void Drain();

 private:
  class Stream;

  Mutex mutex_;
  std::unordered_set<std::shared_ptr<ExecuteSession>> open_ ABSL_GUARDED_BY(mutex_);
  bool draining_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace matlane::server

#endif  // MATLANE_SERVER_RPC_EXECUTE_STREAM_H_
