#ifndef MATLANE_SERVER_RPC_INFERENCE_INFER_STREAMS_H_
#define MATLANE_SERVER_RPC_INFERENCE_INFER_STREAMS_H_

#include <cstdint>
#include <unordered_map>
#include <unordered_set>

#include "base/mutex.h"
#include "server/rpc/rpc.h"

namespace matlane::server {

// The open calls of ModelStreamInfer. Thread-safe.
class InferStreams {
 public:
  Rpc* Open(const RpcStart& start);

  // Each stream, now and later, answers the requests that it has read and ends as UNAVAILABLE.
  void Drain();

 private:
  class Stream;

  // It is taken before a stream's own.
  Mutex mutex_;
  std::unordered_set<Stream*> open_ ABSL_GUARDED_BY(mutex_);
  // By a team's id: the room that its streams may hold for their next requests.
  std::unordered_map<int, int64_t> room_of_team_ ABSL_GUARDED_BY(mutex_);
  bool draining_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace matlane::server

#endif  // MATLANE_SERVER_RPC_INFERENCE_INFER_STREAMS_H_
