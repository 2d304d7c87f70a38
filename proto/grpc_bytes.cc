#include "proto/grpc_bytes.h"

#include <grpcpp/support/proto_buffer_reader.h>

#include "base/status.h"
#include "proto/chunks.h"
#include "proto/parse_cost.h"

namespace matlane {
namespace {

absl::Status Malformed(const google::protobuf::Descriptor& type) {
  return Invalid("the message is not a valid ", type.full_name());
}

}  // namespace

grpc::ByteBuffer ToBytes(const WireWriter& message) {
  absl::InlinedVector<grpc::Slice, 4> slices;
  for (const Buffer& piece : message.Pieces()) {
    slices.emplace_back(
        piece.data(), piece.size(), [](void* loan) { delete static_cast<Buffer*>(loan); },
        new Buffer(piece));
  }
  return {slices.data(), slices.size()};
}

grpc::ByteBuffer ToBytes(const google::protobuf::Message& message) {
  const grpc::Slice slice(message.SerializeAsString());
  return {&slice, 1};
}

absl::Status Parse(grpc::ByteBuffer& bytes, google::protobuf::Message& message) {
  const auto parse = [&] {
    grpc::ProtoBufferReader reader(&bytes);
    return reader.status().ok() && message.ParseFromZeroCopyStream(&reader);
  };
  const bool parsed = parse();
  bytes.Clear();
  return parsed ? absl::OkStatus() : Malformed(*message.GetDescriptor());
}

absl::StatusOr<int64_t> ParseCost(const google::protobuf::Descriptor& type,
                                  grpc::ByteBuffer& bytes) {
  grpc::ProtoBufferReader reader(&bytes);
  if (const std::optional<int64_t> cost = ParseCost(type, reader)) return *cost;
  return Malformed(type);
}

absl::StatusOr<bool> ReadPlainChunk(grpc::ByteBuffer& bytes, ByteCursor& destination) {
  grpc::ProtoBufferReader reader(&bytes);
  return ReadPlainChunk(reader, static_cast<int64_t>(bytes.Length()), destination);
}

}  // namespace matlane
