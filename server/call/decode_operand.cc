#include "server/call/decode_operand.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/escaping.h"
#include "base/status.h"

namespace matlane::server {
namespace {

constexpr size_t kMaxNameBytes = 256;

// Lowering often reads small operands, and a graph that depends on exposed bytes cannot be cached.
constexpr int64_t kMostBytesNeverExposed = 1 << 10;

void NoteIfSparse(const Tensor& tensor, PlannedCall& planned) {
  if (tensor.sparse() == nullptr) return;
  ++planned.sparse_operands;
  planned.preparation = std::max(planned.preparation, PlannedCall::Preparation::kUnknown);
}

bool StaysWhereItIs(const google::protobuf::Message& message) {
  const auto& operand = static_cast<const v1::Operand&>(message);
  if (!operand.has_dense()) return operand.has_resident();
  const absl::StatusOr<std::optional<DType>> dtype = FromProto("", operand.dense().dtype());
  return operand.dense().offset() == 0 || (dtype.ok() && *dtype && IsFloat(**dtype));
}

}  // namespace

const v1::CallOptions& OptionsOf(const google::protobuf::Message& request) {
  return static_cast<const v1::CallOptions&>(
      request.GetReflection()->GetMessage(request, request.GetDescriptor()->field(0)));
}

absl::StatusOr<std::string> EscapedName(const v1::CallOptions& options) {
  if (options.name().size() <= kMaxNameBytes) return absl::Utf8SafeCHexEscape(options.name());
  return Invalid("options.name has ", options.name().size(), " bytes; the limit is ",
                 kMaxNameBytes);
}

absl::StatusOr<Tensor> FindResident(const v1::ResidentTensor& id, const Store& store) {
  if (id.has_handle()) return store.Find(id.handle());
  if (id.has_preloaded()) return store.FindPreloaded(id.preloaded(), id.version());
  return Invalid("a resident tensor needs a handle or a preloaded name");
}

bool CopiesSharedOperands(const google::protobuf::Message& request) {
  const google::protobuf::Reflection& reflection = *request.GetReflection();
  std::vector<const google::protobuf::FieldDescriptor*> fields;
  reflection.ListFields(request, &fields);
  for (const auto* field : fields) {
    if (field->message_type() != v1::Operand::descriptor()) continue;
    if (!field->is_repeated()) {
      if (!StaysWhereItIs(reflection.GetMessage(request, field))) return true;
      continue;
    }
    for (int i = 0; i < reflection.FieldSize(request, field); ++i) {
      if (!StaysWhereItIs(reflection.GetRepeatedMessage(request, field, i))) return true;
    }
  }
  return false;
}

SharedReader TakeSharedOperands(Call& call) {
  if (!call.lifted_arrays.empty()) {
    return [arrays = std::exchange(call.lifted_arrays, {})](
               const SharedRequest& array) -> absl::StatusOr<Buffer> {
      if (array.offset >= 1 && array.offset <= std::ssize(arrays)) return arrays[array.offset - 1];
      return absl::InternalError("an offset names none of the request's arrays");
    };
  }
  if (call.lane_memory == nullptr) return nullptr;
  return [&call, memory = std::exchange(call.shared_operands, {}),
          taken = int64_t{0}](const SharedRequest& array) mutable -> absl::StatusOr<Buffer> {
    ASSIGN_OR_RETURN(Buffer view, SharedArray(memory, array.offset, array.size));
    if (array.size == 0) return Buffer();
    // Or a short message could have the same bytes copied over and over.
    if ((taken += array.size) > memory.size()) {
      return Invalid("the call's arrays take more than the ", memory.size(), " bytes it shares");
    }
    if (array.plain_floats && array.size > kMostBytesNeverExposed) {
      return Storage::New(array.size, {.host = std::move(view), .exposed = true});
    }
    RETURN_IF_ERROR(call.memory.Resize(call.memory.bytes() + array.size));
    return PrivateCopy(view);
  };
}

absl::StatusOr<Tensor> Resolve(const std::string& name, const v1::ResidentTensor& id,
                               const Store& store, PlannedCall& planned) {
  absl::StatusOr<Tensor> tensor = FindResident(id, store);
  if (!tensor.ok()) return WithContext(name, tensor.status());
  planned.resident_bytes += tensor->bytes();
  const SparseTensor* sparse = tensor->sparse();
  if (sparse != nullptr ? graph::AnalysisOf(*sparse) == nullptr : !IsFloat(tensor->dtype())) {
    planned.unchecked_bytes += tensor->bytes();
  }
  const Storage* values = tensor->stored_values().buffer().storage();
  if (values != nullptr && values->allocator() == nullptr) planned.staged[values] = tensor->bytes();
  NoteIfSparse(*tensor, planned);
  return tensor;
}

absl::StatusOr<Tensor> Resolve(const std::string& name, v1::Operand& message, const Store& store,
                               PlannedCall& planned, const SharedReader& shared) {
  if (message.has_resident()) return Resolve(name, message.resident(), store, planned);
  if (!message.sparse().pattern_from().empty())
    return Invalid(name, " has pattern_from, which only results may");
  absl::StatusOr<Tensor> tensor = Decode(name, message, shared);
  if (!tensor.ok()) return tensor;
  // The lane's memory is paid for.
  if (!IsExposed(tensor->stored_values().buffer())) planned.operand_bytes += tensor->bytes();
  NoteIfSparse(*tensor, planned);
  return tensor;
}

}  // namespace matlane::server
