#ifndef MATLANE_CLIENT_CPP_TRANSPORT_GRPC_LEASE_HOLD_H_
#define MATLANE_CLIENT_CPP_TRANSPORT_GRPC_LEASE_HOLD_H_

#include <memory>

#include "client/cpp/transport/grpc/channels.h"
#include "client/cpp/transport/transport.h"

namespace matlane::internal {

std::unique_ptr<LeaseHold> NewGrpcLeaseHold(Channels& channels, const Replica& replica);

}  // namespace matlane::internal

#endif  // MATLANE_CLIENT_CPP_TRANSPORT_GRPC_LEASE_HOLD_H_
