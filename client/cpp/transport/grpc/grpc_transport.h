#ifndef MATLANE_CLIENT_CPP_TRANSPORT_GRPC_GRPC_TRANSPORT_H_
#define MATLANE_CLIENT_CPP_TRANSPORT_GRPC_GRPC_TRANSPORT_H_

#include <memory>

#include "absl/status/statusor.h"
#include "client/cpp/settings.h"
#include "client/cpp/transport/transport.h"

namespace matlane::internal {

// Reads the settings' PEM files, but connects only when it is first used.
absl::StatusOr<std::unique_ptr<Transport>> NewGrpcTransport(Settings settings);

}  // namespace matlane::internal

#endif  // MATLANE_CLIENT_CPP_TRANSPORT_GRPC_GRPC_TRANSPORT_H_
