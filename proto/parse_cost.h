#ifndef MATLANE_PROTO_PARSE_COST_H_
#define MATLANE_PROTO_PARSE_COST_H_

#include <google/protobuf/descriptor.h>
#include <google/protobuf/io/zero_copy_stream.h>

#include <cstdint>
#include <optional>

namespace matlane {

// A bound on the memory that protobuf takes to parse a message, beyond one copy of its bytes. It is
// next to nothing for tensors, but a hundred times the size of a message made of tiny fields. It
// allocates nothing and skips tensor data. Empty if the message is malformed, or has a group, which
// no proto3 message does.
std::optional<int64_t> ParseCost(const google::protobuf::Descriptor& type,
                                 google::protobuf::io::ZeroCopyInputStream& message);

}  // namespace matlane

#endif  // MATLANE_PROTO_PARSE_COST_H_
