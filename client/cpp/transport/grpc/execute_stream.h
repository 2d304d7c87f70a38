#ifndef MATLANE_CLIENT_CPP_TRANSPORT_GRPC_EXECUTE_STREAM_H_
#define MATLANE_CLIENT_CPP_TRANSPORT_GRPC_EXECUTE_STREAM_H_

#include <cstdint>
#include <memory>

#include "client/cpp/transport/grpc/channels.h"
#include "client/cpp/transport/transport.h"

namespace matlane::internal {

std::unique_ptr<ExecuteStream> NewGrpcExecuteStream(Channels& channels, const Replica& replica,
                                                    int64_t most_message_bytes,
                                                    ExecuteStream::Listener& listener);

}  // namespace matlane::internal

#endif  // MATLANE_CLIENT_CPP_TRANSPORT_GRPC_EXECUTE_STREAM_H_
