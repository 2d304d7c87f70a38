#include "client/cpp/transfers.h"

#include "client/cpp/blocking_call.h"
#include "client/cpp/leases.h"
#include "proto/chunks.h"
#include "proto/codec.h"
#include "proto/grpc_bytes.h"
#include "proto/wire.h"
#include "tensor/status.h"

namespace matlane::internal {
namespace {

void Report(const Effort& effort, bool uploading, const Tensor& tensor, const ByteCursor& rest) {
  if (!effort.options.on_progress) return;
  effort.options.on_progress({uploading, tensor.bytes() - rest.remaining(), tensor.bytes()});
}

// Takes in one message of a download. `tensor` is set from the outline on.
absl::Status Accept(const Rpc& rpc, grpc::ByteBuffer& bytes, std::optional<Tensor>& tensor,
                    ByteCursor& unfilled) {
  if (tensor) {
    ASSIGN_OR_RETURN(const bool plain, ReadPlainChunk(bytes, unfilled));
    if (plain) return absl::OkStatus();
  }
  v1::DownloadReply message;
  RETURN_IF_ERROR(rpc.ParseReply(bytes, message));
  if (!tensor) {
    ASSIGN_OR_RETURN(const Tensor outline,
                     DecodeOutline("the download", *message.mutable_outline()));
    ASSIGN_OR_RETURN(tensor, WithBuffers(outline, [](const DenseTensor& array) {
                       return Buffer::Allocate(array.buffer().size());
                     }));
    unfilled = ByteCursor(*tensor);
  }
  return CopyChunk(message.data(), unfilled);
}

}  // namespace

absl::StatusOr<Uploaded> Upload(Channels& channels, Effort& effort, const Replica& replica,
                                const Tensor& tensor, std::optional<int64_t> call_bytes,
                                int64_t max_message_bytes) {
  WireWriter first = OutlineMessage(tensor);
  if (call_bytes) {
    first.Varint(v1::UploadRequest::kUncheckedFieldNumber, 1);
    first.Varint(v1::UploadRequest::kCallBytesFieldNumber, *call_bytes);
  }
  const int64_t most =
      std::min({kChunkBytes, max_message_bytes, first.size() + tensor.bytes() + 1024});
  Rpc rpc(channels, effort, "Upload", replica, most);
  BlockingStream stream(rpc.channel, rpc.path, rpc.context);
  bool open = stream.Write(ToBytes(first));
  for (ByteCursor unsent(tensor); open && unsent.remaining() > 0;) {
    open = stream.Write(ToBytes(ChunkMessage(unsent, most)));
    if (open) Report(effort, /*uploading=*/true, tensor, unsent);
  }
  if (open) stream.WritesDone();
  grpc::ByteBuffer reply;
  stream.Read(reply);
  const grpc::Status ending = stream.Finish();
  const absl::Status status = rpc.Conclude(ending);
  Uploaded uploaded = {.replica = rpc.answered_by};
  if (ending.ok()) RETURN_IF_ERROR(rpc.ParseReply(reply, uploaded.resident));
  // It reached the wrong replica, and may be too large to leave to its lease.
  if (ending.ok() && !status.ok())
    Release(channels, effort, {uploaded.resident.handle(), uploaded.replica}).IgnoreError();
  RETURN_IF_ERROR(status);
  return uploaded;
}

absl::StatusOr<Tensor> Download(Channels& channels, Effort& effort, const Replica& replica,
                                const v1::DownloadRequest& request) {
  grpc::ByteBuffer bytes = ToBytes(request);
  Rpc rpc(channels, effort, "Download", replica, static_cast<int64_t>(bytes.Length()));
  BlockingStream stream(rpc.channel, rpc.path, rpc.context);
  if (stream.Write(bytes)) stream.WritesDone();
  std::optional<Tensor> tensor;
  ByteCursor unfilled;
  absl::Status accepted;
  while (accepted.ok() && stream.Read(bytes)) {
    accepted = Accept(rpc, bytes, tensor, unfilled);
    if (accepted.ok()) Report(effort, /*uploading=*/false, *tensor, unfilled);
  }
  if (!accepted.ok()) rpc.context.TryCancel();
  const absl::Status status = rpc.Conclude(stream.Finish());
  RETURN_IF_ERROR(accepted);
  RETURN_IF_ERROR(status);
  if (!tensor || unfilled.remaining() > 0) return absl::InternalError("the download ended early");
  return *std::move(tensor);
}

}  // namespace matlane::internal
