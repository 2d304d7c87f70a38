#include "tests/server/raw_stream.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>
#include <grpcpp/support/sync_stream.h>

#include <utility>

#include "proto/grpc_bytes.h"
#include "proto/wire.h"

namespace matlane::server {

struct RawStream::State {
  std::string path;
  std::shared_ptr<grpc::Channel> channel;
  grpc::ClientContext context;
  std::unique_ptr<grpc::ClientReaderWriter<grpc::ByteBuffer, grpc::ByteBuffer>> stream;
  bool writing = true;
  bool finished = false;
};

RawStream::RawStream(const TestServer& server, const std::string& method, const Metadata& metadata)
    : state_(std::make_unique<State>()) {
  using grpc::internal::RpcMethod;
  state_->path = method.starts_with('/') ? method : "/" + std::string(kServiceName) + "/" + method;
  grpc::ChannelArguments arguments;
  // So that what the test has not read stays with the server.
  arguments.SetInt(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  arguments.SetMaxReceiveMessageSize(-1);
  state_->channel =
      grpc::CreateCustomChannel(server.address(), grpc::InsecureChannelCredentials(), arguments);
  for (const auto& [key, value] : metadata) state_->context.AddMetadata(key, value);
  state_->stream.reset(
      grpc::internal::ClientReaderWriterFactory<grpc::ByteBuffer, grpc::ByteBuffer>::Create(
          state_->channel.get(), RpcMethod(state_->path.c_str(), RpcMethod::BIDI_STREAMING),
          &state_->context));
}

RawStream::~RawStream() {
  if (state_->finished) return;
  Cancel();
  Finish().IgnoreError();
}

bool RawStream::Write(const std::string& message) {
  const grpc::Slice bytes(message);
  return state_->stream->Write(grpc::ByteBuffer(&bytes, 1));
}

void RawStream::CloseWriting() {
  if (std::exchange(state_->writing, false)) state_->stream->WritesDone();
}

void RawStream::Cancel() { state_->context.TryCancel(); }

std::optional<std::string> RawStream::ReadBytes() {
  grpc::ByteBuffer message;
  grpc::Slice bytes;
  if (!state_->stream->Read(&message) || !message.DumpToSingleSlice(&bytes).ok()) return {};
  return std::string(bytes.begin(), bytes.end());
}

absl::Status RawStream::Finish() {
  CloseWriting();
  while (ReadBytes()) continue;
  state_->finished = true;
  return FromGrpc(state_->stream->Finish());
}

std::string RawStream::Trailer(const std::string& key) const {
  const auto& trailers = state_->context.GetServerTrailingMetadata();
  const auto found = trailers.find(key);
  return found == trailers.end() ? "" : std::string(found->second.begin(), found->second.end());
}

}  // namespace matlane::server
