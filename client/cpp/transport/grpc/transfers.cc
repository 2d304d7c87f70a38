#include "client/cpp/transport/grpc/transfers.h"

#include <algorithm>
#include <deque>
#include <random>

#include "base/status.h"
#include "client/cpp/transport/grpc/blocking_call.h"
#include "proto/chunks.h"
#include "proto/codec.h"
#include "proto/grpc_bytes.h"
#include "proto/wire.h"
#include "tensor/sizes.h"

namespace matlane::internal {
namespace {

// A stream moves 1 MiB in a round trip, which up to this one is about 500 MB/s.
constexpr std::chrono::milliseconds kNearRoundTrip(2);
constexpr int64_t kLeastPartBytes = 2 * kChunkBytes;
// Fewer would not pay for the round trips that come first.
constexpr int kFewestParts = 4;

void Report(const CallContext& context, bool uploading, const Tensor& tensor, int64_t remaining) {
  if (!context.options.on_progress) return;
  context.options.on_progress({uploading, tensor.bytes() - remaining, tensor.bytes()});
}

// Times the way to `replica`, and picks one if that is empty. It takes two calls to find out
// whether the address has several.
absl::Status Probe(Channels& channels, CallContext& context, Replica& replica,
                   std::atomic<bool>& near) {
  for (int calls = 0; calls < 2 && !near; ++calls) {
    Rpc rpc(channels, context, "RenewLeases", "", /*request_bytes=*/0);
    const Clock::time_point start = Clock::now();
    v1::RenewLeasesReply reply;
    RETURN_IF_ERROR(rpc.Unary(ToBytes(v1::RenewLeasesRequest()), reply));
    if (Clock::now() - start < kNearRoundTrip) near = true;
    if (replica.empty()) replica = rpc.answered_by;
  }
  return absl::OkStatus();
}

// One call of an upload.
struct Part {
  Part(Channels& channels, CallContext& context, const Replica& replica, int64_t message_bytes)
      : rpc(channels, context, "Upload", replica, message_bytes),
        stream(rpc.channel, rpc.path, rpc.grpc_context) {}

  grpc::Status Finish() {
    stream.Read(reply);
    return stream.Finish();
  }

  Rpc rpc;
  BlockingStream stream;
  ByteCursor unsent;
  // The size of the chunk under way.
  int64_t writing = 0;
  grpc::ByteBuffer reply;
};

// Sends a chunk of every part at a time, so that they wait for their windows together. Gives a part
// that ends early, or null.
Part* Send(std::deque<Part>& parts, const CallContext& context, const Tensor& tensor,
           const WireWriter& head, int64_t message_bytes) {
  const int count = static_cast<int>(parts.size());
  const int64_t share = CeilDiv(tensor.bytes(), count);
  v1::UploadPart which;
  if (count > 1) {
    std::random_device random;
    which.set_upload_id(std::uniform_int_distribution<uint64_t>()(random));
  }
  which.set_count(count);
  for (Part& part : parts) {
    WireWriter first = head;
    if (count > 1) first.String(v1::UploadRequest::kPartFieldNumber, which.SerializeAsString());
    if (!part.stream.Write(ToBytes(first))) return &part;
    part.unsent = ByteCursor(tensor).Slice(which.index() * share, share);
    which.set_index(which.index() + 1);
  }
  for (int64_t remaining = tensor.bytes(); remaining > 0;) {
    for (Part& part : parts) {
      part.writing = part.unsent.remaining();
      if (part.writing == 0) continue;
      part.stream.StartWrite(ToBytes(ChunkMessage(part.unsent, message_bytes)));
      part.writing -= part.unsent.remaining();
    }
    Part* failed = nullptr;
    for (Part& part : parts) {
      if (part.writing == 0) continue;
      if (!part.stream.AwaitWrite()) failed = &part;
      remaining -= part.writing;
      if (failed == nullptr) Report(context, /*uploading=*/true, tensor, remaining);
    }
    if (failed != nullptr) return failed;
  }
  for (Part& part : parts) part.stream.WritesDone();
  return nullptr;
}

void Discard(Channels& channels, CallContext& context, const Uploaded& uploaded) {
  v1::ReleaseRequest request;
  request.add_handles(uploaded.resident.handle());
  v1::ReleaseReply reply;
  Rpc rpc(channels, context, "Release", uploaded.replica,
          static_cast<int64_t>(request.ByteSizeLong()));
  rpc.Unary(ToBytes(request), reply).IgnoreError();
}

absl::StatusOr<Uploaded> UploadIn(int count, Channels& channels, CallContext& context,
                                  const Replica& replica, const Tensor& tensor,
                                  const WireWriter& head, int64_t message_bytes) {
  std::deque<Part> parts;
  for (int i = 0; i < count; ++i) parts.emplace_back(channels, context, replica, message_bytes);
  const auto cancel = [&](const Part* spared) {
    for (Part& part : parts) {
      if (&part != spared) part.rpc.grpc_context.TryCancel();
    }
  };
  context.SetInterrupt([&] { cancel(nullptr); });
  Part* const failed = Send(parts, context, tensor, head, message_bytes);
  // The server gives all parts the same answer.
  Part& decisive = failed != nullptr ? *failed : parts.front();
  const grpc::Status ending = decisive.Finish();
  if (!ending.ok()) cancel(&decisive);
  for (Part& part : parts) {
    if (&part != &decisive) part.Finish();
  }
  context.SetInterrupt(nullptr);

  const absl::Status status = decisive.rpc.Conclude(ending);
  Uploaded uploaded = {.replica = decisive.rpc.answered_by};
  if (ending.ok()) RETURN_IF_ERROR(decisive.rpc.ParseReply(decisive.reply, uploaded.resident));
  // It reached the wrong replica, and may be too large to leave to its lease.
  if (ending.ok() && !status.ok()) Discard(channels, context, uploaded);
  RETURN_IF_ERROR(status);
  return uploaded;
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

absl::StatusOr<Uploaded> Upload(Channels& channels, CallContext& context, const Replica& replica,
                                const Tensor& tensor, const UploadOptions& options,
                                std::atomic<bool>& near) {
  WireWriter head = OutlineMessage(tensor);
  if (options.call_bytes) {
    head.Varint(v1::UploadRequest::kUncheckedFieldNumber, 1);
    head.Varint(v1::UploadRequest::kCallBytesFieldNumber, *options.call_bytes);
  }
  if (options.share) head.Varint(v1::UploadRequest::kShareFieldNumber, 1);
  const int64_t most =
      std::min({kChunkBytes, options.max_message_bytes, head.size() + tensor.bytes() + 1024});
  const auto count =
      static_cast<int>(std::min<int64_t>(options.max_parts, tensor.bytes() / kLeastPartBytes));
  Replica chosen = replica;
  if (count >= kFewestParts) RETURN_IF_ERROR(Probe(channels, context, chosen, near));
  if (count >= kFewestParts && !near) {
    absl::StatusOr<Uploaded> uploaded =
        UploadIn(count, channels, context, chosen, tensor, head, most);
    // Each part reserves a chunk, so one call may fit where they did not.
    if (!absl::IsResourceExhausted(uploaded.status())) return uploaded;
  }
  return UploadIn(1, channels, context, replica, tensor, head, most);
}

absl::StatusOr<Tensor> Download(Channels& channels, CallContext& context, const Replica& replica,
                                const v1::DownloadRequest& request) {
  grpc::ByteBuffer bytes = ToBytes(request);
  Rpc rpc(channels, context, "Download", replica, static_cast<int64_t>(bytes.Length()));
  BlockingStream stream(rpc.channel, rpc.path, rpc.grpc_context);
  if (stream.Write(bytes)) stream.WritesDone();
  std::optional<Tensor> tensor;
  ByteCursor unfilled;
  absl::Status accepted;
  while (accepted.ok() && stream.Read(bytes)) {
    accepted = Accept(rpc, bytes, tensor, unfilled);
    if (accepted.ok()) Report(context, /*uploading=*/false, *tensor, unfilled.remaining());
  }
  if (!accepted.ok()) rpc.grpc_context.TryCancel();
  const absl::Status status = rpc.Conclude(stream.Finish());
  RETURN_IF_ERROR(accepted);
  RETURN_IF_ERROR(status);
  if (!tensor || unfilled.remaining() > 0) return absl::InternalError("the download ended early");
  return *std::move(tensor);
}

}  // namespace matlane::internal
