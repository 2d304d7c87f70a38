#include "tests/cpp_client/fake_service.h"

#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <utility>

#include "absl/strings/str_cat.h"
#include "proto/grpc_bytes.h"

namespace matlane {
namespace {

class Responder final : public grpc::ServerGenericBidiReactor {
 public:
  Responder(const FakeService::Answer& answer, const std::string& path)
      : answer_(answer), method_(path.substr(path.rfind('/') + 1)) {
    StartRead(&request_);
  }

 private:
  void OnReadDone(bool ok) override {
    grpc::Slice bytes;
    if (!ok || !request_.DumpToSingleSlice(&bytes).ok()) return Finish(grpc::Status::OK);
    const absl::StatusOr<std::string> reply = answer_(method_, {bytes.begin(), bytes.end()});
    if (!reply.ok()) return Finish(ToGrpc(reply.status()));
    bytes = grpc::Slice(*reply);
    reply_ = grpc::ByteBuffer(&bytes, 1);
    StartWrite(&reply_);
  }
  void OnWriteDone(bool ok) override { ok ? StartRead(&request_) : Finish(grpc::Status::OK); }
  void OnDone() override { delete this; }

  const FakeService::Answer& answer_;
  const std::string method_;
  grpc::ByteBuffer request_;
  grpc::ByteBuffer reply_;
};

}  // namespace

struct FakeService::Server final : grpc::CallbackGenericService {
  grpc::ServerGenericBidiReactor* CreateReactor(
      grpc::GenericCallbackServerContext* context) override {
    return new Responder(answer, context->method());
  }

  Answer answer;
  std::unique_ptr<grpc::Server> grpc;
};

FakeService::FakeService(Answer answer) : server_(std::make_unique<Server>()) {
  int port = 0;
  server_->answer = std::move(answer);
  server_->grpc = grpc::ServerBuilder()
                      .AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port)
                      .SetMaxReceiveMessageSize(-1)
                      .RegisterCallbackGenericService(server_.get())
                      .BuildAndStart();
  address_ = absl::StrCat("127.0.0.1:", port);
}

FakeService::~FakeService() { server_->grpc->Shutdown(std::chrono::system_clock::now()); }

}  // namespace matlane
