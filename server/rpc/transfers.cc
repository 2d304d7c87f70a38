// Download, which sends a tensor's chunks without copying them.

#include <algorithm>

#include "base/status.h"
#include "matlane/v1/service.pb.h"
#include "proto/chunks.h"
#include "proto/grpc_bytes.h"
#include "proto/wire.h"
#include "server/call/decode_call.h"
#include "server/rpc/rpc.h"

namespace matlane::server {
namespace {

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
    if (start_.resources.backend.info().never_waits) return Send(*tensor);
    start_.resources.PostToHost(*start_.caller.team, CopyTime(tensor->bytes()),
                                [this, tensor = *tensor](Pause) { Send(tensor); });
  }

  void Send(const Tensor& tensor) {
    if (const absl::Status status = FetchElements(tensor); !status.ok()) return End(status);
    unsent_ = ByteCursor(tensor);
    Write(OutlineMessage(tensor));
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
    unsent_ = {};
    Record(status);
    Finish(status);
  }

  grpc::ByteBuffer message_;
  ByteCursor unsent_;
};

}  // namespace

Rpc* NewDownload(const RpcStart& start) { return new Download(start); }

}  // namespace matlane::server
