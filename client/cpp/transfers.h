// One attempt at moving a tensor in chunks. Neither direction copies it more than once.

#ifndef MATLANE_CLIENT_CPP_TRANSFERS_H_
#define MATLANE_CLIENT_CPP_TRANSFERS_H_

#include "client/cpp/channels.h"
#include "matlane/v1/service.pb.h"

namespace matlane::internal {

struct Uploaded {
  v1::ResidentTensor resident;
  Replica replica;
};

absl::StatusOr<Uploaded> Upload(Channels& channels, Effort& effort, const Replica& replica,
                                const Tensor& tensor, bool unchecked, int64_t max_message_bytes);

absl::StatusOr<Tensor> Download(Channels& channels, Effort& effort, const Replica& replica,
                                const v1::DownloadRequest& request);

}  // namespace matlane::internal

#endif  // MATLANE_CLIENT_CPP_TRANSFERS_H_
