// Takes the arrays out of a request before protobuf parses it, since that would choose their
// memory.

#ifndef MATLANE_PROTO_LIFTED_ARRAYS_H_
#define MATLANE_PROTO_LIFTED_ARRAYS_H_

#include <google/protobuf/descriptor.h>
#include <google/protobuf/io/zero_copy_stream.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "matlane/buffer.h"

namespace matlane {

struct LiftedRequest {
  // The request again, in which a DenseTensor has the offset i + 1 in place of arrays[i] as data.
  std::string rest;
  std::vector<Buffer> arrays;
};

// Lifts the arrays of an operator's operands, or of a program's inputs, from a message of `size`
// bytes. Tensors' values go into memory from `allocate`, and their indices into plain memory.
//
// Empty if the message must be parsed as it is: if it is malformed, gives a field twice, has an
// offset or numbers in an operand, or would leave more than 64 KiB; or if memory is refused.
std::optional<LiftedRequest> LiftArrays(
    const google::protobuf::Descriptor& type, google::protobuf::io::ZeroCopyInputStream& message,
    int64_t size, absl::FunctionRef<absl::StatusOr<Buffer>(int64_t)> allocate);

}  // namespace matlane

#endif  // MATLANE_PROTO_LIFTED_ARRAYS_H_
