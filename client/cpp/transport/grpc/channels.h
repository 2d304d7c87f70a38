#ifndef MATLANE_CLIENT_CPP_TRANSPORT_GRPC_CHANNELS_H_
#define MATLANE_CLIENT_CPP_TRANSPORT_GRPC_CHANNELS_H_

#include <google/protobuf/message.h>
#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>
#include <grpcpp/security/credentials.h>
#include <grpcpp/support/byte_buffer.h>

#include <atomic>
#include <map>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "base/mutex.h"
#include "client/cpp/call_context.h"
#include "client/cpp/settings.h"
#include "client/cpp/transport/transport.h"

namespace matlane::internal {

// The channels to the replicas behind one address. A replica is known by its network address, as
// gRPC reports it. Thread-safe.
//
// One channel takes them in turn. Only once it has shown that there are several does each get a
// channel of its own, so a lone server is always reached the way that the user named it.
class Channels {
 public:
  static absl::StatusOr<std::unique_ptr<Channels>> Create(Settings settings);

  const std::string& address() const { return settings_.address; }
  bool several_replicas() const { return several_; }

  std::shared_ptr<grpc::Channel> To(const Replica& replica);
  bool IsBalanced(const grpc::Channel& channel) const { return &channel == balanced_.get(); }

  void AddMetadata(grpc::ClientContext& context, int64_t request_bytes) const;

  // Who served an RPC that has had some answer. Empty if nobody did.
  Replica AnsweredBy(const grpc::ClientContext& context);

  // UNAVAILABLE, naming the address, stands for every way of getting no answer.
  absl::Status StatusOf(const grpc::ClientContext& context, const grpc::Status& status) const;

 private:
  Channels(Settings settings, std::shared_ptr<grpc::ChannelCredentials> credentials);

  std::shared_ptr<grpc::Channel> NewChannel(const Replica& replica) const;

  const Settings settings_;
  const std::string authorization_;
  const std::string client_id_;
  const std::shared_ptr<grpc::ChannelCredentials> credentials_;
  const std::shared_ptr<grpc::Channel> balanced_;
  std::atomic<bool> several_ = false;
  Mutex mutex_;
  Replica first_seen_ ABSL_GUARDED_BY(mutex_);
  std::map<Replica, std::shared_ptr<grpc::Channel>> pinned_ ABSL_GUARDED_BY(mutex_);
};

// One blocking RPC of a call, whose context can cancel it.
class Rpc {
 public:
  Rpc(Channels& channels, CallContext& context, const std::string& method, Replica wanted,
      int64_t request_bytes);
  ~Rpc() { context_.SetInterrupt(nullptr); }

  absl::Status Unary(const grpc::ByteBuffer& request, google::protobuf::Message& reply);

  // ABORTED if another replica answered than the one wanted. The next attempt will reach it.
  absl::Status Conclude(const grpc::Status& status);
  // Parse, for a reply.
  absl::Status ParseReply(grpc::ByteBuffer& bytes, google::protobuf::Message& reply) const;

  const std::shared_ptr<grpc::Channel> channel;
  const std::string path;
  grpc::ClientContext grpc_context;
  // Set by Conclude.
  Replica answered_by;

 private:
  Channels& channels_;
  CallContext& context_;
  const Replica wanted_;
};

std::string PathOf(const std::string& method);

}  // namespace matlane::internal

#endif  // MATLANE_CLIENT_CPP_TRANSPORT_GRPC_CHANNELS_H_
