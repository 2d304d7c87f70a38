// Upload and Download. Chunks are copied once on the way in, and not at all on the way out.

#include <atomic>

#include "kernels/ops/checks.h"
#include "proto/chunks.h"
#include "proto/codec.h"
#include "proto/grpc_bytes.h"
#include "proto/wire.h"
#include "server/rpc/decode_call.h"
#include "server/rpc/encode_reply.h"
#include "server/rpc/rpc.h"
#include "tensor/status.h"

namespace matlane::server {
namespace {

constexpr char kTensor[] = "the tensor";

// For checking a tensor, or moving it between the host and a GPU.
Executor& ThreadsFor(const Tensor& tensor, Resources& resources) {
  const bool work = tensor.sparse() != nullptr || !resources.backend.info().never_waits;
  return work && tensor.bytes() > kChunkBytes ? resources.slow_threads : resources.host_threads;
}

class Upload final : public Rpc {
 public:
  explicit Upload(const RpcStart& start) : Rpc(start), memory_(start.caller.team->memory) {
    ReadNext(absl::OkStatus());
  }

 private:
  ResidentMemory& residents() const { return *start_.caller.team->residents; }

  void ReadNext(absl::Status status) {
    const int64_t most =
        start_.declared_bytes.value_or(start_.resources.UnsizedBytes(*start_.caller.team));
    if (status.ok()) status = memory_.Resize(kCallOverheadBytes + most);
    if (!status.ok()) return End(status);
    AwaitClient();
    start_.stream.StartRead(message_);
  }

  void OnReadDone(bool ok) override {
    if (ok) return ReadNext(Accept());
    StopAwaitingClient();
    if (!tensor_) return End(NoRequest());
    if (start_.stream.cancelled()) return End(CancelledError());
    if (unfilled_.remaining() > 0) {
      return End(Invalid("the upload ended after ", tensor_->bytes() - unfilled_.remaining(),
                         " of its ", tensor_->bytes(), " bytes"));
    }
    ThreadsFor(*tensor_, start_.resources).Post([this] { End(Keep()); });
  }

  absl::Status Accept() {
    if (tensor_) {
      ASSIGN_OR_RETURN(const bool plain, ReadPlainChunk(message_, unfilled_));
      if (plain) return absl::OkStatus();
    }
    v1::UploadRequest request;
    RETURN_IF_ERROR(ParseWithin(memory_, message_, request));
    if (request.has_outline() == tensor_.has_value()) {
      return Invalid("an upload's first message must have the outline, and no other may");
    }
    if (!tensor_) {
      if (request.unchecked()) place_ = ResidentMemory::Place::kHost;
      ASSIGN_OR_RETURN(const Tensor outline, DecodeOutline(kTensor, *request.mutable_outline()));
      if (!request.unchecked()) RETURN_IF_ERROR(kernels::CheckOperand(kTensor, outline));
      ASSIGN_OR_RETURN(tensor_, residents().Allocate(outline, place_));
      unfilled_ = ByteCursor(*tensor_);
    }
    return CopyChunk(request.data(), unfilled_);
  }

  absl::Status Keep() {
    Tensor tensor = *std::exchange(tensor_, {});
    for (const DenseTensor* array : ArraysOf(tensor)) {
      RETURN_IF_ERROR(WithContext(
          kTensor, DenseTensor::Create(array->dtype(), array->shape(), array->buffer()).status()));
    }
    memory_.ShrinkTo(kCallOverheadBytes);
    if (place_ == ResidentMemory::Place::kDevice) {
      ASSIGN_OR_RETURN(tensor, CheckedForKeeping(kTensor, tensor, memory_, cancelled_));
      memory_.ShrinkTo(kCallOverheadBytes);
    }
    ASSIGN_OR_RETURN(Resident resident, residents().Keep(tensor, place_));
    kept_.set_handle(start_.resources.store.Add(std::move(resident)));
    Describe(tensor, start_.resources.store, kept_);
    return absl::OkStatus();
  }

  void End(const absl::Status& status) {
    tensor_.reset();
    unfilled_ = {};
    memory_.ShrinkTo(0);
    Record(status);
    status.ok() ? Reply(ToBytes(kept_)) : Finish(status);
  }

  void OnCancel() override { cancelled_ = true; }

  void OnDone() override {
    if (start_.stream.cancelled()) start_.resources.store.Release(kept_.handle());
    delete this;
  }

  MemoryBudget::Reservation memory_;
  grpc::ByteBuffer message_;
  ResidentMemory::Place place_ = ResidentMemory::Place::kDevice;
  // Set from the outline on.
  std::optional<Tensor> tensor_;
  ByteCursor unfilled_;
  v1::ResidentTensor kept_;
  // For the thread that sorts, which may not ask the stream.
  std::atomic<bool> cancelled_ = false;
};

class Download final : public Rpc {
 public:
  explicit Download(const RpcStart& start) : Rpc(start) {
    AwaitClient();
    start_.stream.StartRead(message_);
  }

 private:
  void OnReadDone(bool ok) override {
    StopAwaitingClient();
    const absl::StatusOr<Tensor> tensor = ok ? Find() : NoRequest();
    if (!tensor.ok()) return End(tensor.status());
    ThreadsFor(*tensor, start_.resources).Post([this, tensor = *tensor] {
      if (const absl::Status status = FetchElements(tensor); !status.ok()) return End(status);
      unsent_ = ByteCursor(tensor);
      Write(OutlineMessage(tensor));
    });
  }

  absl::StatusOr<Tensor> Find() {
    v1::DownloadRequest request;
    RETURN_IF_ERROR(ParseSmall(message_, request));
    ASSIGN_OR_RETURN(Tensor tensor, FindResident(request.tensor(), start_.resources.store));
    if (request.release()) start_.resources.store.Release(request.tensor().handle());
    return tensor;
  }

  void Write(const WireWriter& message) {
    message_ = ToBytes(message);
    AwaitClient();
    start_.stream.StartWrite(message_);
  }

  void OnWriteDone(bool ok) override {
    if (!ok) return End(CancelledError());
    if (unsent_.remaining() == 0) return End(absl::OkStatus());
    Write(ChunkMessage(unsent_, std::min(kChunkBytes, start_.resources.max_message_size)));
  }

  void End(const absl::Status& status) {
    message_.Clear();
    Record(status);
    Finish(status);
  }

  grpc::ByteBuffer message_;
  ByteCursor unsent_;
};

}  // namespace

Rpc* NewUpload(const RpcStart& start) { return new Upload(start); }
Rpc* NewDownload(const RpcStart& start) { return new Download(start); }

}  // namespace matlane::server
