#include "tests/cpp_client/fake_program_server.h"

#include <functional>
#include <utility>

#include "base/status.h"

namespace matlane {

FakeProgramServer::FakeProgramServer()
    : service_(std::bind_front(&FakeProgramServer::Answer, this)) {}

absl::StatusOr<std::string> FakeProgramServer::Answer(const std::string& method,
                                                      const std::string& bytes) {
  if (method == "GetInfo") {
    v1::GetInfoReply info;
    info.set_max_message_bytes(16 << 20);
    return info.SerializeAsString();
  }
  if (method == "RunProgram") {
    v1::RunProgramRequest request;
    if (!request.ParseFromString(bytes)) return Invalid("the request is malformed");
    v1::OperatorReply reply;
    RETURN_IF_ERROR(Run(request, reply));
    return reply.SerializeAsString();
  }
  if (method != "Execute") return absl::UnimplementedError(method);
  v1::ExecuteRequest request;
  if (!request.ParseFromString(bytes)) return Invalid("the request is malformed");
  v1::ExecuteReply reply;
  for (const v1::ExecuteCall& call : request.calls()) {
    v1::CallOutcome& outcome = *reply.add_outcomes();
    const absl::Status status = Run(call.program(), *outcome.mutable_reply());
    outcome.set_id(call.id());
    outcome.set_code(status.raw_code());
    outcome.set_message(std::string(status.message()));
  }
  return reply.SerializeAsString();
}

absl::Status FakeProgramServer::Run(const v1::RunProgramRequest& request,
                                    v1::OperatorReply& reply) {
  const MutexLock lock(mutex_);
  requests_.push_back(request);
  if (request.outputs().empty()) {
    if (mode_ == Mode::kPredatesNames) return Invalid("the program has no outputs");
    if (!names_.contains(request.prepared_program()))
      return absl::FailedPreconditionError("the program is unknown");
  } else if (mode_ == Mode::kKeepsPrograms) {
    v1::RunProgramRequest kept = request;
    kept.clear_options();
    kept.clear_inputs();
    reply.set_prepared_program(absl::StrCat(std::hash<std::string>()(kept.SerializeAsString())));
    names_.insert(reply.prepared_program());
  }
  v1::DenseTensor& result = *reply.add_results()->mutable_dense();
  result.set_dtype(v1::DTYPE_FLOAT32);
  result.add_shape(0);
  return error_;
}

void FakeProgramServer::Reset(Mode mode) {
  const MutexLock lock(mutex_);
  mode_ = mode;
  names_.clear();
}

void FakeProgramServer::FailWith(absl::Status error) {
  const MutexLock lock(mutex_);
  error_ = std::move(error);
}

std::vector<v1::RunProgramRequest> FakeProgramServer::TakeRequests() {
  const MutexLock lock(mutex_);
  return std::exchange(requests_, {});
}

}  // namespace matlane
