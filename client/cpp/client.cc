#include "matlane/client.h"

#include "base/status.h"
#include "client/cpp/connection.h"
#include "client/cpp/multiplexer.h"

namespace matlane {

using internal::CallContext;

PendingReply AsyncClient::Send(internal::Request request) const {
  return connection_->multiplexer().Start(std::move(request));
}

PendingReply AsyncClient::Run(const Program& program, const std::vector<Tensor>& inputs,
                              const std::vector<Tensor>& outputs, const CallOptions& call) const {
  return Send(program.ToRequest(inputs, outputs, call, connection_->most_inline_bytes()));
}

absl::StatusOr<Client> Client::Connect(const std::string& address, const ConnectOptions& options) {
  ASSIGN_OR_RETURN(auto connection, internal::Connection::Open(address, options));
  return Client(std::move(connection));
}

Client::Client(std::unique_ptr<internal::Connection> connection)
    : connection_(std::move(connection)) {}
Client::Client(Client&& other) noexcept = default;
Client& Client::operator=(Client&& other) noexcept = default;
Client::~Client() = default;

absl::StatusOr<Reply> Client::Send(internal::Request request) const {
  return connection_->BlockingCall(std::move(request));
}

absl::StatusOr<Reply> Client::Run(const Program& program, const std::vector<Tensor>& inputs,
                                  const std::vector<Tensor>& outputs,
                                  const CallOptions& call) const {
  return Send(program.ToRequest(inputs, outputs, call, connection_->most_inline_bytes()));
}

absl::StatusOr<Handle> Client::Put(const Tensor& tensor, const PutOptions& options,
                                   const CallOptions& call) const {
  CallContext context(call);
  return connection_->Put(tensor, options, context);
}

absl::StatusOr<Tensor> Client::Get(const Handle& handle, const CallOptions& call) const {
  CallContext context(call);
  return connection_->Get(handle, context);
}

absl::Status Client::Release(const Handle& handle, const CallOptions& call) const {
  CallContext context(call);
  return connection_->Release(handle, context);
}

absl::StatusOr<Handle> Client::Preloaded(const std::string& name, const CallOptions& call) const {
  CallContext context(call);
  return connection_->Describe(internal::IdOf({.name = name}), context);
}

absl::StatusOr<Handle> Client::Borrow(const std::string& token, const CallOptions& call) const {
  if (token.empty()) return Invalid("the token is empty");
  CallContext context(call);
  return connection_->Describe(internal::IdOf({.token = token}), context);
}

absl::StatusOr<ServerInfo> Client::GetInfo(const CallOptions& call) const {
  CallContext context(call);
  ASSIGN_OR_RETURN(const v1::GetInfoReply info, connection_->GetInfo(context));
  return ServerInfo{
      .version = info.version(),
      .backend = info.backend(),
      .device = info.device(),
      .streams = info.streams(),
      .operators = {info.operators().begin(), info.operators().end()},
      .max_rank = info.max_rank(),
      .max_message_bytes = info.max_message_bytes(),
      .max_batch = info.max_batch(),
      .memory_limit_bytes = info.memory_limit_bytes(),
      .memory_in_use_bytes = info.memory_in_use_bytes(),
      .device_memory_limit_bytes = info.device_memory_limit_bytes(),
      .device_memory_in_use_bytes = info.device_memory_in_use_bytes(),
      .max_program_steps = info.max_program_steps(),
      .lease_seconds = info.lease_seconds(),
      .resident_limit_bytes = info.resident_limit_bytes(),
      .resident_bytes = info.resident_bytes(),
      .preloaded = {info.preloaded().begin(), info.preloaded().end()},
      .max_upload_parts = info.max_upload_parts(),
      .preloaded_programs = {info.preloaded_programs().begin(), info.preloaded_programs().end()}};
}

}  // namespace matlane
