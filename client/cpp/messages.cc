#include "client/cpp/messages.h"

#include <algorithm>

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

void EncodeOptions(const CallOptions& call, WireWriter& out) {
  using Options = v1::CallOptions;
  if (!call.name.empty()) out.String(Options::kNameFieldNumber, call.name);
  if (call.priority != 0) out.Varint(Options::kPriorityFieldNumber, call.priority);
  if (call.reproducible) out.Varint(Options::kReproducibleFieldNumber, 1);
  if (call.keep) out.Varint(Options::kKeepFieldNumber, 1);
  for (const int result : call.keep_results) out.Varint(Options::kKeepResultsFieldNumber, result);
  out.Varint(Options::kKeepAboveBytesFieldNumber, kMostInlineBytes);
  out.Varint(Options::kOmitKnownPatternFieldNumber, 1);
}

// The field of an OperatorCall that holds the request.
int OperatorField(const Request& request) {
  const google::protobuf::Descriptor& wrapper = *v1::OperatorCall::descriptor();
  int index = 0;
  while (wrapper.field(index)->message_type() != request.type) ++index;
  return wrapper.field(index)->number();
}

void EncodeOperandField(int field, const Tensor& tensor, const Staged& staged, WireWriter& out,
                        SharedWriter* shared) {
  const auto ahead = staged.find(&tensor);
  out.Message(field, [&] {
    ahead != staged.end() ? EncodeOperand(ahead->second, out) : EncodeOperand(tensor, out, shared);
  });
}

void EncodeArguments(const Request& request, const Staged& staged, WireWriter& out,
                     SharedWriter* shared) {
  out.Append(request.parameters);
  for (const auto& [field, tensor] : request.operands)
    EncodeOperandField(field, tensor, staged, out, shared);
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

void EncodeOperand(const Tensor& tensor, WireWriter& out, SharedWriter* shared) {
  const ProgramValue* value = tensor.reference<ProgramValue>();
  if (tensor.local()) {
    Encode(tensor, out, {.shared = shared});
  } else if (const Handle* handle = tensor.handle()) {
    out.String(v1::Operand::kResident, IdOf(*handle).SerializeAsString());
  } else if (value != nullptr && value->step) {
    out.Message(v1::Operand::kStepResult, [&] {
      out.Varint(v1::StepResult::kStepFieldNumber, *value->step);
      out.Varint(v1::StepResult::kResultFieldNumber, value->index);
    });
  } else if (value != nullptr) {
    out.Varint(v1::Operand::kInput, value->index);
  }
}

void EncodeRequest(const Request& request, const Staged& staged, std::string_view prepared_name,
                   WireWriter& out, SharedWriter* shared) {
  out.Message(kOptionsField, [&] { EncodeOptions(request.call, out); });
  EncodeArguments(request, staged, out, shared);
  if (request.program == nullptr) return;
  for (const auto& extra : request.program->steps->extra_inputs)
    EncodeOperandField(v1::RunProgramRequest::kInputsFieldNumber, extra.tensor, staged, out,
                       shared);
  if (prepared_name.empty()) {
    out.Append(request.program->steps->fields);
    out.Append(request.program->outputs);
  } else {
    out.String(v1::RunProgramRequest::kPreparedProgramFieldNumber, prepared_name);
  }
}

void EncodeWork(const Request& request, std::string_view prepared_name, WireWriter& out,
                SharedWriter* shared) {
  const auto encode = [&] { EncodeRequest(request, {}, prepared_name, out, shared); };
  if (request.type == v1::RunProgramRequest::descriptor())
    return out.Message(v1::ExecuteCall::kProgram, encode);
  out.Message(v1::ExecuteCall::kCall, [&] { out.Message(OperatorField(request), encode); });
}

int64_t SharedRoomFor(const Request& request) {
  int64_t room = 0;
  ForEachOperand(request, [&](const Tensor& operand) {
    if (!operand.local()) return;
    for (const DenseTensor* array : ArraysOf(operand))
      room += SharedWriter::RoomFor(array->buffer().size());
  });
  return room;
}

void EncodeStep(const Request& step, WireWriter& out) {
  const std::string& name = step.call.name;
  out.Message(v1::RunProgramRequest::kStepsFieldNumber, [&] {
    out.Message(OperatorField(step), [&] {
      if (!name.empty())
        out.Message(kOptionsField, [&] { out.String(v1::CallOptions::kNameFieldNumber, name); });
      EncodeArguments(step, {}, out, /*shared=*/nullptr);
    });
  });
}

bool AwaitsDownload(const Request& request, const Reply& reply, int result) {
  const CallOptions& call = request.call;
  return reply.results[result].handle() != nullptr && !call.keep &&
         std::ranges::count(call.keep_results, result) == 0 &&
         (reply.output_names.empty() ||
          std::ranges::count(call.keep_outputs, reply.output_names[result]) == 0);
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
    const Request& request, v1::OperatorReply& message, const SharedReader& shared,
    absl::FunctionRef<absl::StatusOr<Handle>(const v1::ResidentTensor&)> adopt) {
  Reply reply = {.queue_seconds = message.stats().queue_seconds(),
                 .compute_seconds = message.stats().compute_seconds(),
                 .batch_size = message.stats().batch_size(),
                 .request_id = message.stats().request_id(),
                 .output_names = {message.output_names().begin(), message.output_names().end()},
                 .program_version = message.program_version()};
  if (message.results().empty()) return absl::InternalError("the reply has no result");
  if (!reply.output_names.empty() && message.output_names_size() != message.results_size()) {
    return absl::InternalError("the reply does not name each of its results");
  }
  const auto decode = [&](v1::Operand& result) -> absl::StatusOr<Tensor> {
    if (result.has_resident()) return adopt(result.resident());
    ASSIGN_OR_RETURN(Tensor tensor, Decode("the result", result, shared));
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
