// Download, which sends a tensor's chunks without copying them.

#include <algorithm>

#include "base/status.h"
#include "matlane/v1/service.pb.h"
#include "proto/chunks.h"
#include "proto/grpc_bytes.h"
#include "proto/wire.h"
#include "server/call/decode_operand.h"
#include "server/rpc/rpc.h"

namespace matlane::server {
namespace {

class Download final : public Rpc {
 public:
  explicit Download(const RpcStart& start) : Rpc(start), memory_(start.caller.team->memory) {
    AwaitClient();
    start_.stream.StartRead(message_);
  }

 private:
  void OnReadDone(bool ok) override {
    StopAwaitingClient();
    const absl::StatusOr<Tensor> tensor = ok ? Find() : NoRequest();
    if (!tensor.ok()) return End(tensor.status());
    if (start_.resources.backend.info().never_waits) return Send(*tensor);
    start_.resources.PostToHost(*start_.caller.team, CopyTime(tensor->bytes()),
                                [this, tensor = *tensor](Pause) { Send(tensor); });
  }

  void Send(const Tensor& tensor) {
    const absl::StatusOr<Tensor> fetched =
        FetchElements(tensor, [this](int64_t bytes) { return memory_.Resize(bytes); });
    if (!fetched.ok()) return End(fetched.status());
    if (request_.release()) start_.resources.store.Release(request_.tensor().handle());
    unsent_ = ByteCursor(*fetched);
    Write(OutlineMessage(tensor));
  }

  absl::StatusOr<Tensor> Find() {
    RETURN_IF_ERROR(ParseSmall(message_, request_));
    return FindResident(request_.tensor(), start_.resources.store);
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
    unsent_ = {};
    memory_.ShrinkTo(0);
    Record(status);
    Finish(status);
  }

  // For the host's copy of what is on a GPU alone.
  MemoryBudget::Reservation memory_;
  v1::DownloadRequest request_;
  grpc::ByteBuffer message_;
  ByteCursor unsent_;
};

}  // namespace

Rpc* NewDownload(const RpcStart& start) { return new Download(start); }

}  // namespace matlane::server
