#include "matlane/client.h"

#include "client/cpp/connection.h"
#include "client/cpp/reply_state.h"
#include "matlane/v1/service.pb.h"
#include "proto/codec.h"
#include "tensor/status.h"

namespace matlane {
namespace {

absl::StatusOr<Reply> DecodeReply(const absl::Status& status, v1::OperatorReply& message) {
  RETURN_IF_ERROR(status);
  Reply reply = {.queue_seconds = message.stats().queue_seconds(),
                 .compute_seconds = message.stats().compute_seconds(),
                 .batch_size = message.stats().batch_size()};
  if (message.results().empty()) return absl::InternalError("the reply has no result");
  for (v1::Operand& result : *message.mutable_results()) {
    absl::StatusOr<Tensor> tensor = Decode("the result", result);
    if (!tensor.ok()) return absl::InternalError(tensor.status().message());
    reply.results.push_back(*std::move(tensor));
  }
  return reply;
}

}  // namespace

PendingReply AsyncClient::Send(const internal::Request& request) const {
  auto state = std::make_shared<PendingReply::State>();
  state->cancel =
      connection_->Start(request, [state](const internal::Connection::ParseReply& parse) {
        v1::OperatorReply message;
        state->Complete(DecodeReply(parse(message), message));
      });
  return PendingReply(std::move(state));
}

absl::StatusOr<Client> Client::Connect(const std::string& address, const ConnectOptions& options) {
  Client client(std::make_unique<internal::Connection>(address));
  const absl::Status status = client.GetInfo({.timeout = options.timeout}).status();
  if (status.ok()) return client;
  // UNAVAILABLE already names the address.
  return absl::UnavailableError(absl::StrCat(
      "cannot reach a Matlane server at ",
      (absl::IsUnavailable(status) ? status : WithContext(address, status)).message()));
}

Client::Client(std::unique_ptr<internal::Connection> connection)
    : connection_(std::move(connection)) {}
Client::Client(Client&& other) noexcept = default;
Client& Client::operator=(Client&& other) noexcept = default;
Client::~Client() = default;

absl::StatusOr<Reply> Client::Send(const internal::Request& request) const {
  v1::OperatorReply message;
  return DecodeReply(connection_->Call(request, message), message);
}

absl::StatusOr<ServerInfo> Client::GetInfo(const CallOptions& call) const {
  v1::GetInfoReply info;
  RETURN_IF_ERROR(connection_->Call({"GetInfo", v1::GetInfoRequest(), call}, info));
  return ServerInfo{.version = info.version(),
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
                    .device_memory_in_use_bytes = info.device_memory_in_use_bytes()};
}

}  // namespace matlane
