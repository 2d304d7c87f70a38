#include "server/call/decode_sizes.h"

#include <algorithm>

#include "absl/strings/escaping.h"
#include "base/status.h"

namespace matlane::server {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using Kind = graph::SymbolicSize::Kind;

static_assert(static_cast<int>(Kind::kMaximum) == v1::SymbolicSize::Kind_MAX);

constexpr int kMostSizes = 65'536;

// More than any field's name has.
constexpr size_t kMostNameBytesShown = 64;

}  // namespace

absl::StatusOr<DecodedSizes> DecodeSizes(const v1::RunProgramRequest& request, int inputs) {
  if (std::max(request.sizes_size(), request.size_uses_size()) > kMostSizes) {
    return Exhausted("the program has ", request.sizes_size(), " sizes and ",
                     request.size_uses_size(), " uses of them; the limit on each is ", kMostSizes);
  }
  DecodedSizes decoded;
  for (const v1::SymbolicSize& size : request.sizes()) {
    decoded.sizes.push_back({static_cast<Kind>(size.kind()), size.a(), size.b()});
  }
  RETURN_IF_ERROR(graph::CheckSizes(decoded.sizes, inputs));
  decoded.uses.resize(request.steps_size());
  for (const v1::SizeUse& use : request.size_uses()) {
    if (use.step() < 0 || use.step() >= request.steps_size() || use.size() < 0 ||
        use.size() >= request.sizes_size()) {
      return Invalid("size_uses gives size ", use.size(), " to step ", use.step(),
                     ", but there are ", request.sizes_size(), " sizes and ", request.steps_size(),
                     " steps");
    }
    decoded.uses[use.step()].push_back(&use);
  }
  return decoded;
}

absl::StatusOr<SizeSlot> SizeSlot::Of(const v1::SizeUse& use, const Message& request) {
  const FieldDescriptor* field = request.GetDescriptor()->FindFieldByName(use.field());
  const bool is_list = field != nullptr && field->message_type() == v1::Size::descriptor();
  if (!is_list && (field == nullptr || field->type() != FieldDescriptor::TYPE_INT64)) {
    return Invalid("a size is to fill \"",
                   absl::CHexEscape(use.field().substr(0, kMostNameBytesShown)),
                   "\", which is not one of its int64 fields");
  }
  const google::protobuf::Reflection& reflection = *request.GetReflection();
  int entries = 1;
  if (is_list) {
    entries = static_cast<const v1::Size&>(reflection.GetMessage(request, field)).dims_size();
  } else if (field->is_repeated()) {
    entries = reflection.FieldSize(request, field);
  }
  if (use.entry() < 0 || use.entry() >= entries) {
    return Invalid("a size is to fill entry ", use.entry(), " of ", use.field(), ", which has ",
                   entries);
  }
  return SizeSlot(field, use.entry());
}

void SizeSlot::Fill(Message& request, int64_t size) const {
  if (field_->message_type() != nullptr) {
    static_cast<v1::Size*>(request.GetReflection()->MutableMessage(&request, field_))
        ->set_dims(entry_, size);
  } else if (field_->is_repeated()) {
    request.GetReflection()->SetRepeatedInt64(&request, field_, entry_, size);
  } else {
    request.GetReflection()->SetInt64(&request, field_, size);
  }
}

}  // namespace matlane::server
