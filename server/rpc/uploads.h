#ifndef MATLANE_SERVER_RPC_UPLOADS_H_
#define MATLANE_SERVER_RPC_UPLOADS_H_

#include <cstdint>
#include <map>
#include <memory>
#include <utility>

#include "base/mutex.h"
#include "server/rpc/rpc.h"
#include "server/store/shared_tensors.h"

namespace matlane::server {

// The uploads under way, so that the parts of one find each other, and the tensors that earlier
// ones have shared. Thread-safe.
class Uploads {
 public:
  Rpc* Open(const RpcStart& start);

 private:
  class Part;
  class Upload;

  // The team's upload with this id, which is a new one unless another part holds it.
  std::shared_ptr<Upload> WithId(uint64_t upload_id, const RpcStart& start);
  SharedTensors& SharedBy(const Team& team);

  Mutex mutex_;
  std::map<std::pair<const Team*, uint64_t>, std::weak_ptr<Upload>> in_parts_
      ABSL_GUARDED_BY(mutex_);
  std::map<const Team*, SharedTensors> shared_ ABSL_GUARDED_BY(mutex_);
};

// As many parts as leave the team room for other calls, since each reserves a chunk.
int MaxUploadParts(const Resources& resources, const Team& team);

}  // namespace matlane::server

#endif  // MATLANE_SERVER_RPC_UPLOADS_H_
