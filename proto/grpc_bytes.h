// Between messages and gRPC's buffers and statuses.

#ifndef MATLANE_PROTO_GRPC_BYTES_H_
#define MATLANE_PROTO_GRPC_BYTES_H_

#include <google/protobuf/message.h>
#include <grpcpp/support/byte_buffer.h>
#include <grpcpp/support/status.h>

#include "absl/status/status.h"
#include "proto/wire_writer.h"
#include "tensor/arrays.h"

namespace matlane {

// Lends the message's large buffers to gRPC, which keeps them alive until they are sent.
grpc::ByteBuffer ToBytes(const WireWriter& message);
grpc::ByteBuffer ToBytes(const google::protobuf::Message& message);

// Empties `bytes`. Tensor data is copied once, into strings that Decode then takes over.
absl::Status Parse(grpc::ByteBuffer& bytes, google::protobuf::Message& message);

// See parse_cost.h.
absl::StatusOr<int64_t> ParseCost(const google::protobuf::Descriptor& type,
                                  grpc::ByteBuffer& bytes);

// See chunks.h.
absl::StatusOr<bool> ReadPlainChunk(grpc::ByteBuffer& bytes, ByteCursor& destination);

inline grpc::Status ToGrpc(const absl::Status& status) {
  return {static_cast<grpc::StatusCode>(status.code()), std::string(status.message())};
}

inline absl::Status FromGrpc(const grpc::Status& status) {
  return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
}

}  // namespace matlane

#endif  // MATLANE_PROTO_GRPC_BYTES_H_
