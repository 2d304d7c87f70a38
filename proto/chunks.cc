#include "proto/chunks.h"

#include <google/protobuf/io/coded_stream.h>

#include "base/status.h"
#include "matlane/v1/service.pb.h"
#include "proto/codec.h"

namespace matlane {
namespace {

using google::protobuf::io::CodedInputStream;
using google::protobuf::io::CodedOutputStream;

constexpr int kOutline = v1::UploadRequest::kOutlineFieldNumber;
constexpr int kData = v1::UploadRequest::kDataFieldNumber;
static_assert(kOutline == v1::DownloadReply::kOutlineFieldNumber);
static_assert(kData == v1::DownloadReply::kDataFieldNumber);

constexpr uint8_t kDataTag = kData << 3 | 2;
// Room for the tag and the length, which also keeps chunks whole cache lines.
constexpr int64_t kHeaderBytes = 64;

absl::Status Fill(CodedInputStream& in, int64_t bytes, ByteCursor& destination) {
  if (bytes > destination.remaining()) {
    return Invalid("a chunk has ", bytes, " bytes, but the outline leaves room for ",
                   destination.remaining());
  }
  while (bytes > 0) {
    const Buffer piece = destination.Take(bytes);
    if (!in.ReadRaw(piece.data(), static_cast<int>(piece.size()))) {
      return absl::InternalError("a message is shorter than its size");
    }
    bytes -= piece.size();
  }
  return absl::OkStatus();
}

}  // namespace

WireWriter OutlineMessage(const Tensor& tensor) {
  WireWriter out;
  out.Message(kOutline, [&] { Encode(tensor, out, {.elements = Elements::kNone}); });
  return out;
}

WireWriter ChunkMessage(ByteCursor& source, int64_t most_bytes) {
  WireWriter out;
  out.Bytes(kData, source.Take(most_bytes - kHeaderBytes));
  return out;
}

absl::StatusOr<bool> ReadPlainChunk(google::protobuf::io::ZeroCopyInputStream& message,
                                    int64_t size, ByteCursor& destination) {
  CodedInputStream in(&message);
  uint8_t tag = 0;
  uint64_t length = 0;
  if (!in.ReadRaw(&tag, 1) || tag != kDataTag || !in.ReadVarint64(&length)) return false;
  const int header = in.CurrentPosition();
  if (header != 1 + CodedOutputStream::VarintSize64(length) || length != size - header)
    return false;
  RETURN_IF_ERROR(Fill(in, size - header, destination));
  return true;
}

absl::Status CopyChunk(const std::string& data, ByteCursor& destination) {
  CodedInputStream in(reinterpret_cast<const uint8_t*>(data.data()), static_cast<int>(data.size()));
  return Fill(in, std::ssize(data), destination);
}

}  // namespace matlane
