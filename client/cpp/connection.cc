#include "client/cpp/connection.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/impl/codegen/proto_utils.h>
#include <grpcpp/security/credentials.h>

#include <algorithm>
#include <limits>

#include "proto/wire.h"
#include "tensor/sizes.h"
#include "tensor/status.h"

namespace matlane::internal {
namespace {

using Serializer = grpc::SerializationTraits<google::protobuf::Message>;

std::shared_ptr<grpc::Channel> NewChannel(const std::string& address) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  // Otherwise a new client would inherit an older one's wait before reconnecting.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  return grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), arguments);
}

}  // namespace

struct Connection::Rpc {
  absl::Status Prepare(const Request& call) {
    const auto bytes = static_cast<int64_t>(call.message.ByteSizeLong());
    if (bytes > std::numeric_limits<int32_t>::max()) {
      return Exhausted("the request is ", FormatBytes(bytes), ", but no message can reach 2 GiB");
    }
    bool owned = false;
    Serializer::Serialize(call.message, &request, &owned);
    path = absl::StrCat("/", kServiceName, "/", call.method);
    context.AddMetadata(kRequestBytesKey, absl::StrCat(bytes));
    if (const auto& timeout = call.call.timeout; timeout && *timeout < std::chrono::years(1)) {
      context.set_deadline(std::chrono::system_clock::now() + *timeout);
    }
    return absl::OkStatus();
  }

  std::string path;
  grpc::ClientContext context;
  grpc::ByteBuffer request;
  grpc::ByteBuffer reply;
};

Connection::Connection(const std::string& address)
    : address_(address), stub_(NewChannel(address)) {}

Connection::~Connection() {
  std::unique_lock lock(mutex_);
  closing_ = true;
  auto calls = under_way_;
  lock.unlock();
  for (const std::shared_ptr<Rpc>& rpc : calls) rpc->context.TryCancel();
  calls.clear();
  lock.lock();
  idle_.wait(lock, [this] { return unfinished_ == 0; });
}

absl::Status Connection::Finish(Rpc& rpc, const grpc::Status& status,
                                google::protobuf::Message& reply) const {
  if (!status.ok()) {
    const absl::Status error(static_cast<absl::StatusCode>(status.error_code()),
                             status.error_message());
    return absl::IsUnavailable(error) ? WithContext(address_, error) : error;
  }
  if (Serializer::Deserialize(&rpc.reply, &reply).ok()) return absl::OkStatus();
  return absl::InternalError(absl::StrCat(address_, " sent no valid ", reply.GetTypeName()));
}

absl::Status Connection::Call(const Request& request, google::protobuf::Message& reply) {
  // The calling thread polls for itself, which spares the reply a change of thread.
  grpc::CompletionQueue queue;
  Rpc rpc;
  RETURN_IF_ERROR(rpc.Prepare(request));
  const auto reader = stub_.PrepareUnaryCall(&rpc.context, rpc.path, rpc.request, &queue);
  grpc::Status status;
  reader->StartCall();
  reader->Finish(&rpc.reply, &status, &rpc);
  void* tag = nullptr;
  bool ok = false;
  queue.Next(&tag, &ok);
  return Finish(rpc, status, reply);
}

std::function<void()> Connection::Start(const Request& request,
                                        std::function<void(const ParseReply&)> done) {
  auto owner = std::make_shared<Rpc>();
  Rpc& rpc = *owner;
  const std::weak_ptr<Rpc> handle = owner;
  absl::Status refusal = rpc.Prepare(request);
  if (refusal.ok()) {
    const std::lock_guard lock(mutex_);
    if (closing_) {
      refusal = absl::CancelledError("the client is closing");
    } else {
      under_way_.insert(std::move(owner));
      ++unfinished_;
    }
  }
  if (!refusal.ok()) {
    done([&](google::protobuf::Message&) { return refusal; });
    return [] {};
  }

  stub_.UnaryCall(
      &rpc.context, rpc.path, grpc::StubOptions(), &rpc.request, &rpc.reply,
      [this, &rpc, handle, done = std::move(done)](const grpc::Status& status) {
        done([&](google::protobuf::Message& reply) { return Finish(rpc, status, reply); });
        // The call holds the channel, which cannot be destroyed on its own thread: let go of the
        // call before ~Connection can go on.
        std::unique_lock lock(mutex_);
        auto finished = under_way_.extract(handle.lock());
        lock.unlock();
        finished = {};
        lock.lock();
        if (--unfinished_ == 0) idle_.notify_all();
      });
  return [handle] {
    if (const std::shared_ptr<Rpc> live = handle.lock()) live->context.TryCancel();
  };
}

}  // namespace matlane::internal
