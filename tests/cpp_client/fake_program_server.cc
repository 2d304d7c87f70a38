#include "tests/cpp_client/fake_program_server.h"

#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <functional>
#include <set>
#include <utility>

#include "absl/strings/match.h"
#include "base/mutex.h"
#include "base/status.h"
#include "proto/grpc_bytes.h"

namespace matlane {
namespace {

// Answers each message of a call, until the client has no more or an answer is an error.
class Responder final : public grpc::ServerGenericBidiReactor {
 public:
  using Answer = std::function<absl::StatusOr<grpc::ByteBuffer>(grpc::ByteBuffer&)>;

  explicit Responder(Answer answer) : answer_(std::move(answer)) { StartRead(&request_); }

 private:
  void OnReadDone(bool ok) override {
    if (!ok) return Finish(grpc::Status::OK);
    const absl::StatusOr<grpc::ByteBuffer> reply = answer_(request_);
    if (!reply.ok()) return Finish(ToGrpc(reply.status()));
    reply_ = *reply;
    StartWrite(&reply_);
  }
  void OnWriteDone(bool ok) override { ok ? StartRead(&request_) : Finish(grpc::Status::OK); }
  void OnDone() override { delete this; }

  const Answer answer_;
  grpc::ByteBuffer request_;
  grpc::ByteBuffer reply_;
};

}  // namespace

class FakeProgramServer::Service final : public grpc::CallbackGenericService {
 public:
  grpc::ServerGenericBidiReactor* CreateReactor(
      grpc::GenericCallbackServerContext* context) override {
    return new Responder(std::bind_front(&Service::Answer, this, context->method()));
  }

  std::string address;
  std::unique_ptr<grpc::Server> server;
  Mutex mutex;
  Mode mode ABSL_GUARDED_BY(mutex) = Mode::kKeepsPrograms;
  absl::Status error ABSL_GUARDED_BY(mutex);
  std::set<std::string> names ABSL_GUARDED_BY(mutex);
  std::vector<v1::RunProgramRequest> requests ABSL_GUARDED_BY(mutex);

 private:
  absl::StatusOr<grpc::ByteBuffer> Answer(const std::string& method, grpc::ByteBuffer& bytes) {
    if (absl::EndsWith(method, "/GetInfo")) {
      v1::GetInfoReply info;
      info.set_max_message_bytes(16 << 20);
      return ToBytes(info);
    }
    if (absl::EndsWith(method, "/RunProgram")) {
      v1::RunProgramRequest request;
      RETURN_IF_ERROR(Parse(bytes, request));
      v1::OperatorReply reply;
      RETURN_IF_ERROR(Run(request, reply));
      return ToBytes(reply);
    }
    if (!absl::EndsWith(method, "/Execute")) return absl::UnimplementedError(method);
    v1::ExecuteRequest request;
    RETURN_IF_ERROR(Parse(bytes, request));
    v1::ExecuteReply reply;
    for (const v1::ExecuteCall& call : request.calls()) {
      v1::CallOutcome& outcome = *reply.add_outcomes();
      const absl::Status status = Run(call.program(), *outcome.mutable_reply());
      outcome.set_id(call.id());
      outcome.set_code(status.raw_code());
      outcome.set_message(std::string(status.message()));
    }
    return ToBytes(reply);
  }

  absl::Status Run(const v1::RunProgramRequest& request, v1::OperatorReply& reply) {
    const MutexLock lock(mutex);
    requests.push_back(request);
    if (request.outputs().empty()) {
      if (mode == Mode::kPredatesNames) return Invalid("the program has no outputs");
      if (!names.contains(request.prepared_program()))
        return absl::FailedPreconditionError("the program is unknown");
    } else if (mode == Mode::kKeepsPrograms) {
      v1::RunProgramRequest kept = request;
      kept.clear_options();
      kept.clear_inputs();
      reply.set_prepared_program(absl::StrCat(std::hash<std::string>()(kept.SerializeAsString())));
      names.insert(reply.prepared_program());
    }
    v1::DenseTensor& result = *reply.add_results()->mutable_dense();
    result.set_dtype(v1::DTYPE_FLOAT32);
    result.add_shape(0);
    return error;
  }
};

FakeProgramServer::FakeProgramServer() : service_(std::make_unique<Service>()) {
  int port = 0;
  service_->server = grpc::ServerBuilder()
                         .AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port)
                         .SetMaxReceiveMessageSize(-1)
                         .RegisterCallbackGenericService(service_.get())
                         .BuildAndStart();
  service_->address = absl::StrCat("127.0.0.1:", port);
}

FakeProgramServer::~FakeProgramServer() {
  service_->server->Shutdown(std::chrono::system_clock::now());
  service_->server = nullptr;
}

const std::string& FakeProgramServer::address() const { return service_->address; }

void FakeProgramServer::Reset(Mode mode) {
  const MutexLock lock(service_->mutex);
  service_->mode = mode;
  service_->names.clear();
}

void FakeProgramServer::FailWith(absl::Status error) {
  const MutexLock lock(service_->mutex);
  service_->error = std::move(error);
}

std::vector<v1::RunProgramRequest> FakeProgramServer::TakeRequests() {
  const MutexLock lock(service_->mutex);
  return std::exchange(service_->requests, {});
}

}  // namespace matlane
