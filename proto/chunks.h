// The messages of Upload and Download, which have the same first two fields.

#ifndef MATLANE_PROTO_CHUNKS_H_
#define MATLANE_PROTO_CHUNKS_H_

#include <google/protobuf/io/zero_copy_stream.h>

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "proto/wire_writer.h"
#include "tensor/arrays.h"

namespace matlane {

// A message with a tensor's outline.
WireWriter OutlineMessage(const Tensor& tensor);

// A message with the next bytes, of at most `most_bytes` as a whole.
WireWriter ChunkMessage(ByteCursor& source, int64_t most_bytes);

// If a message of `size` bytes is one `data` field and nothing else, copies that straight to its
// place. Otherwise gives false, and the message is for protobuf's parser and CopyChunk.
absl::StatusOr<bool> ReadPlainChunk(google::protobuf::io::ZeroCopyInputStream& message,
                                    int64_t size, ByteCursor& destination);

absl::Status CopyChunk(const std::string& data, ByteCursor& destination);

}  // namespace matlane

#endif  // MATLANE_PROTO_CHUNKS_H_
