#include "client/cpp/messages.h"

#include "absl/strings/strip.h"
#include "base/status.h"
#include "client/cpp/leases.h"
#include "matlane/program.h"
#include "proto/codec.h"
#include "tensor/arrays.h"

namespace matlane::internal {
namespace {

// Every request has its options there.
constexpr int kOptionsField = v1::GemmRequest::kOptionsFieldNumber;

void EncodeOperand(const Tensor& tensor, WireWriter& out) {
  if (const Handle* handle = tensor.handle()) {
    out.String(v1::Operand::kResident, IdOf(*handle).SerializeAsString());
  } else if (const ProgramValue* value = tensor.reference<ProgramValue>(); value == nullptr) {
    Encode(tensor, out);
  } else if (value->step) {
    out.Message(v1::Operand::kStepResult, [&] {
      out.Varint(v1::StepResult::kStepFieldNumber, *value->step);
      out.Varint(v1::StepResult::kResultFieldNumber, value->index);
    });
  } else {
    out.Varint(v1::Operand::kInput, value->index);
  }
}

void EncodeOptions(const CallOptions& call, WireWriter& out) {
  using Options = v1::CallOptions;
  if (!call.name.empty()) out.String(Options::kNameFieldNumber, call.name);
  if (call.priority != 0) out.Varint(Options::kPriorityFieldNumber, call.priority);
  if (call.reproducible) out.Varint(Options::kReproducibleFieldNumber, 1);
  if (call.keep) out.Varint(Options::kKeepFieldNumber, 1);
  out.Varint(Options::kKeepAboveBytesFieldNumber, kMostInlineBytes);
  out.Varint(Options::kOmitKnownPatternFieldNumber, 1);
}

// As the fields of an OperatorCall.
void EncodeOperatorCall(const Request& request, const Staged& staged, WireWriter& out) {
  const google::protobuf::Descriptor& wrapper = *v1::OperatorCall::descriptor();
  int index = 0;
  while (wrapper.field(index)->message_type() != request.type) ++index;
  out.Message(wrapper.field(index)->number(), [&] { EncodeRequest(request, staged, out); });
}

// A result owns its memory, which the caller's operand may not, so the indices are copied.
absl::StatusOr<Tensor> WithPatternOf(const Request& request, const std::string& name,
                                     const SparseTensor& result) {
  const google::protobuf::FieldDescriptor* field = request.type->FindFieldByName(name);
  for (const Request::Operand& operand : request.operands) {
    if (field == nullptr || operand.field != field->number() || operand.tensor.sparse() == nullptr)
      continue;
    SparseTensor pattern = *operand.tensor.sparse();
    pattern.values = {};
    ASSIGN_OR_RETURN(const Tensor copy, DeepCopy(pattern));
    SparseTensor whole = *copy.sparse();
    whole.shape = result.shape;
    whole.values = result.values;
    return whole;
  }
  return Invalid("the result has the pattern of an operand that was not sent");
}

}  // namespace

std::string MethodOf(const Request& request) {
  return std::string(absl::StripSuffix(request.type->name(), "Request"));
}

void EncodeRequest(const Request& request, const Staged& staged, WireWriter& out) {
  out.Message(kOptionsField, [&] { EncodeOptions(request.call, out); });
  out.Append(request.parameters);
  for (const Request::Operand& operand : request.operands) {
    out.Message(operand.field, [&] {
      const auto ahead = staged.find(&operand.tensor);
      ahead != staged.end() ? EncodeOperand(ahead->second, out)
                            : EncodeOperand(operand.tensor, out);
    });
  }
  for (const Request& step : request.steps) {
    out.Message(v1::RunProgramRequest::kStepsFieldNumber,
                [&] { EncodeOperatorCall(step, staged, out); });
  }
}

void EncodeWork(const Request& request, WireWriter& out) {
  if (request.type == v1::RunProgramRequest::descriptor()) {
    out.Message(v1::ExecuteCall::kProgram, [&] { EncodeRequest(request, {}, out); });
  } else {
    out.Message(v1::ExecuteCall::kCall, [&] { EncodeOperatorCall(request, {}, out); });
  }
}

v1::ResidentTensor IdOf(const Handle& handle) {
  v1::ResidentTensor id;
  if (handle.token.empty()) {
    id.set_preloaded(handle.name);
    id.set_version(handle.version);
  } else {
    id.set_handle(handle.lease != nullptr ? handle.lease->place().token : handle.token);
  }
  return id;
}

absl::StatusOr<Handle> DecodeHandle(const v1::ResidentTensor& message) {
  ASSIGN_OR_RETURN(const std::optional<Layout> layout, FromProto("layout", message.layout()));
  ASSIGN_OR_RETURN(const std::optional<DType> dtype, FromProto("dtype", message.dtype()));
  if (!layout || !dtype) return absl::InternalError("the server did not describe the tensor");
  return Handle{.token = message.handle(),
                .name = message.preloaded(),
                .layout = *layout,
                .dtype = *dtype,
                .shape = Shape(message.shape().begin(), message.shape().end()),
                .nnz = message.nnz(),
                .bytes = message.bytes(),
                .version = message.version()};
}

absl::StatusOr<Reply> DecodeReply(
    const Request& request, v1::OperatorReply& message,
    absl::FunctionRef<absl::StatusOr<Handle>(const v1::ResidentTensor&)> adopt) {
  Reply reply = {.queue_seconds = message.stats().queue_seconds(),
                 .compute_seconds = message.stats().compute_seconds(),
                 .batch_size = message.stats().batch_size(),
                 .request_id = message.stats().request_id()};
  if (message.results().empty()) return absl::InternalError("the reply has no result");
  const auto decode = [&](v1::Operand& result) -> absl::StatusOr<Tensor> {
    if (result.has_resident()) return adopt(result.resident());
    ASSIGN_OR_RETURN(Tensor tensor, Decode("the result", result));
    const std::string& pattern_from = result.sparse().pattern_from();
    if (pattern_from.empty()) return tensor;
    return WithPatternOf(request, pattern_from, *tensor.sparse());
  };
  for (v1::Operand& result : *message.mutable_results()) {
    absl::StatusOr<Tensor> tensor = decode(result);
    if (!tensor.ok()) return absl::InternalError(tensor.status().message());
    reply.results.push_back(*std::move(tensor));
  }
  return reply;
}

}  // namespace matlane::internal
