#include "server/call/decode_operand.h"

#include <algorithm>

#include "absl/strings/escaping.h"
#include "base/status.h"
#include "proto/codec.h"

namespace matlane::server {
namespace {

constexpr size_t kMaxNameBytes = 256;

void NoteIfSparse(const Tensor& tensor, PlannedCall& planned) {
  if (tensor.sparse() == nullptr) return;
  planned.preparation = std::max(planned.preparation, PlannedCall::Preparation::kUnknown);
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

absl::StatusOr<Tensor> Resolve(const std::string& name, const v1::ResidentTensor& id,
                               const Store& store, PlannedCall& planned) {
  absl::StatusOr<Tensor> tensor = FindResident(id, store);
  if (!tensor.ok()) return WithContext(name, tensor.status());
  planned.resident_bytes += tensor->bytes();
  const Storage* values = tensor->stored_values().buffer().storage();
  if (values != nullptr && values->allocator() == nullptr) planned.staged[values] = tensor->bytes();
  NoteIfSparse(*tensor, planned);
  return tensor;
}

absl::StatusOr<Tensor> Resolve(const std::string& name, v1::Operand& message, const Store& store,
                               PlannedCall& planned) {
  if (message.has_resident()) return Resolve(name, message.resident(), store, planned);
  if (!message.sparse().pattern_from().empty())
    return Invalid(name, " has pattern_from, which only results may");
  absl::StatusOr<Tensor> tensor = Decode(name, message);
  if (!tensor.ok()) return tensor;
  planned.operand_bytes += tensor->bytes();
  NoteIfSparse(*tensor, planned);
  return tensor;
}

}  // namespace matlane::server
