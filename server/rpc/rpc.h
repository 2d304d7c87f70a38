// What every RPC of the tensor service is built on.

#ifndef MATLANE_SERVER_RPC_RPC_H_
#define MATLANE_SERVER_RPC_RPC_H_

#include <google/protobuf/message.h>

#include <functional>
#include <memory>
#include <optional>
#include <string_view>

#include "server/call/pipeline.h"
#include "server/rpc/server_stream.h"

namespace matlane::server {

class Lanes;

// An RPC whose metadata has arrived, and nothing else.
struct RpcStart {
  Resources& resources;
  Pipeline& pipeline;
  ServerStream& stream;
  int method;
  uint64_t request_id;
  Caller caller;
  // The size of its request, or of its largest message, if the client says.
  std::optional<int64_t> declared_bytes;
  // Null if the caller could not be authenticated.
  std::shared_ptr<const Grant> grant;
};

// Authenticates the caller, and fills in the rest of `start` from the metadata.
absl::Status ReadMetadata(RpcStart& start);

// Empty if it is absent.
std::string_view MetadataOf(const grpc::ServerContext& context, const char* key);

// See parse_within.h.
absl::Status ParseWithin(MemoryBudget::Reservation& memory, grpc::ByteBuffer& bytes,
                         google::protobuf::Message& message, int64_t least_bytes = 0);

// A raw stream, which is what lets memory be reserved before a message is read. It deletes itself.
// If its token is withdrawn, the client is told UNAUTHENTICATED, and the RPC sees a cancellation.
class Rpc : public ServerStream::Reactor {
 public:
  ~Rpc() override;

 protected:
  explicit Rpc(const RpcStart& start);

  // Cancels the RPC unless the client does its part within the stall timeout, so that one that
  // neither sends nor reads cannot hold memory for ever.
  void AwaitClient() { stall_.Set(After(start_.resources.config.stall_timeout)); }
  void StopAwaitingClient() { stall_.Set(kNever); }

  // Each ends the RPC.
  void Reply(const grpc::ByteBuffer& message);
  void Finish(const absl::Status& status);

  // For RPCs that do not go through the pipeline.
  void Record(const absl::Status& status) const;

  // What it means when a read finds no message.
  absl::Status NoRequest() const;

  void OnDone() override { delete this; }

  const RpcStart start_;
  Timer stall_;

 private:
  std::shared_ptr<OpenRpc> open_;
};

Rpc* NewRefusal(const RpcStart& start, const absl::Status& reason);
// An operator, or a program.
Rpc* NewUnaryCall(const RpcStart& start);
Rpc* NewDownload(const RpcStart& start);
// An RPC that carries no tensor, and is answered on the spot.
using Answerer =
    std::function<absl::StatusOr<grpc::ByteBuffer>(const RpcStart&, grpc::ByteBuffer& request)>;
Rpc* NewSmallCall(const RpcStart& start, Answerer answer);
// Those of the tensor service.
Rpc* NewSmallCall(const RpcStart& start, Lanes& lanes);

// Parses the request of an RPC that carries no tensor. These are not charged to the budget, since
// releasing and renewing must work when it is full, so they are limited in size instead.
absl::Status ParseSmall(grpc::ByteBuffer& bytes, google::protobuf::Message& message);

}  // namespace matlane::server

#endif  // MATLANE_SERVER_RPC_RPC_H_
