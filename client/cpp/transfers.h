// One attempt at moving a tensor in chunks. Neither direction copies it more than once.

#ifndef MATLANE_CLIENT_CPP_TRANSFERS_H_
#define MATLANE_CLIENT_CPP_TRANSFERS_H_

#include <atomic>
#include <cstdint>
#include <optional>

#include "client/cpp/channels.h"
#include "matlane/v1/service.pb.h"

namespace matlane::internal {

// What a client knows of its server, and of the way there.
struct Link {
  int64_t max_message_bytes = 0;
  int max_upload_parts = 0;
  // A round trip has been so quick that one stream can fill the link.
  std::atomic<bool> near = false;
};

struct Uploaded {
  v1::ResidentTensor resident;
  Replica replica;
};

// With `call_bytes`, the size of all a call's operands, the tensor is one of them and goes
// unchecked.
absl::StatusOr<Uploaded> Upload(Channels& channels, Effort& effort, const Replica& replica,
                                const Tensor& tensor, std::optional<int64_t> call_bytes,
                                Link& link);

absl::StatusOr<Tensor> Download(Channels& channels, Effort& effort, const Replica& replica,
                                const v1::DownloadRequest& request);

}  // namespace matlane::internal

#endif  // MATLANE_CLIENT_CPP_TRANSFERS_H_
