// One attempt at moving a tensor in chunks. Neither direction copies it more than once.

#ifndef MATLANE_CLIENT_CPP_TRANSPORT_GRPC_TRANSFERS_H_
#define MATLANE_CLIENT_CPP_TRANSPORT_GRPC_TRANSFERS_H_

#include <atomic>

#include "client/cpp/transport/grpc/channels.h"
#include "client/cpp/transport/transport.h"

namespace matlane::internal {

// `near` records, from one upload to the next, that a round trip has been so quick that one stream
// can fill the link.
absl::StatusOr<Uploaded> Upload(Channels& channels, CallContext& context, const Replica& replica,
                                const Tensor& tensor, const UploadOptions& options,
                                std::atomic<bool>& near);

absl::StatusOr<Tensor> Download(Channels& channels, CallContext& context, const Replica& replica,
                                const v1::DownloadRequest& request);

}  // namespace matlane::internal

#endif  // MATLANE_CLIENT_CPP_TRANSPORT_GRPC_TRANSFERS_H_
