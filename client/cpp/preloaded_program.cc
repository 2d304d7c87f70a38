#include "matlane/preloaded_program.h"

#include "base/status.h"
#include "client/cpp/connection.h"
#include "client/cpp/request_builder.h"
#include "matlane/client.h"

namespace matlane {
namespace {

internal::Request ToRequest(const PreloadedProgram& program, const NamedTensors& inputs,
                            const CallOptions& call) {
  internal::RequestBuilder<v1::RunProgramRequest> request;
  v1::PreloadedRun& run = *request->mutable_preloaded();
  run.set_name(program.name);
  for (const auto& [name, tensor] : inputs) {
    run.add_input_names(name);
    request.Add(v1::RunProgramRequest::kInputsFieldNumber, tensor);
  }
  for (const std::string& name : call.keep_outputs) run.add_keep(name);
  return request.Finish(call);
}

absl::StatusOr<std::vector<TensorSpec>> DecodeSpecs(
    const google::protobuf::RepeatedPtrField<v1::TensorSpec>& messages) {
  std::vector<TensorSpec> specs;
  for (const v1::TensorSpec& message : messages) {
    TensorSpec& spec = specs.emplace_back(TensorSpec{.name = message.name()});
    ASSIGN_OR_RETURN(const std::optional<DType> dtype, FromProto(spec.name, message.dtype()));
    if (!dtype) return absl::InternalError("the server did not describe the program");
    spec.dtype = *dtype;
    ASSIGN_OR_RETURN(spec.layout, FromProto(spec.name, message.layout()));
    if (message.any_rank()) continue;
    std::vector<TensorSpec::Dimension>& shape = spec.shape.emplace();
    for (const v1::TensorSpec::Dimension& entry : message.shape()) {
      shape.push_back({.size = entry.size() >= 0 ? std::optional(entry.size()) : std::nullopt,
                       .name = entry.name(),
                       .min = entry.min(),
                       .max = entry.has_max() ? std::optional(entry.max()) : std::nullopt});
    }
  }
  return specs;
}

}  // namespace

absl::StatusOr<PreloadedProgram> Client::DescribeProgram(const std::string& name,
                                                         const CallOptions& call) const {
  internal::CallContext context(call);
  ASSIGN_OR_RETURN(const v1::DescribeProgramReply reply,
                   connection_->DescribeProgram(name, context));
  PreloadedProgram program = {.name = name, .version = reply.version()};
  ASSIGN_OR_RETURN(program.inputs, DecodeSpecs(reply.signature().inputs()));
  ASSIGN_OR_RETURN(program.outputs, DecodeSpecs(reply.signature().outputs()));
  return program;
}

absl::StatusOr<Reply> Client::Run(const PreloadedProgram& program, const NamedTensors& inputs,
                                  const CallOptions& call) const {
  return Send(ToRequest(program, inputs, call));
}

PendingReply AsyncClient::Run(const PreloadedProgram& program, const NamedTensors& inputs,
                              const CallOptions& call) const {
  return Send(ToRequest(program, inputs, call));
}

}  // namespace matlane
