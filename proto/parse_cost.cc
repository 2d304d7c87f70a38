#include "proto/parse_cost.h"

#include <google/protobuf/io/coded_stream.h>

namespace matlane {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using google::protobuf::io::CodedInputStream;

// The object for a message, a string or an unknown field, with its allocator's overhead.
constexpr int64_t kObjectBytes = 192;
// An entry of a list, which grows by doubling.
constexpr int64_t kEntryBytes = 32;

enum WireType { kVarint, kFixed64, kDelimited, kFixed32 = 5 };

// False if the message is malformed. Our types do not nest without end, so neither does this.
bool AddCost(const Descriptor& type, CodedInputStream& in, int64_t& cost) {
  for (uint32_t tag = 0; (tag = in.ReadTag()) != 0;) {
    const FieldDescriptor* field = type.FindFieldByNumber(static_cast<int>(tag >> 3));
    const uint32_t wire_type = tag & 7;
    cost += wire_type == kDelimited ? kObjectBytes : kEntryBytes;
    if (wire_type == kFixed64 || wire_type == kFixed32) {
      if (!in.Skip(wire_type == kFixed64 ? 8 : 4)) return false;
      continue;
    }
    uint64_t value = 0;
    if (wire_type > kDelimited || !in.ReadVarint64(&value)) return false;
    if (wire_type == kVarint) continue;
    if (value > INT32_MAX) return false;
    const int length = static_cast<int>(value);
    if (field != nullptr && field->message_type() != nullptr) {
      const CodedInputStream::Limit outer = in.PushLimit(length);
      if (!AddCost(*field->message_type(), in, cost)) return false;
      in.PopLimit(outer);
      continue;
    }
    if (field != nullptr && field->is_packable()) {
      const int least_entry = field->type() == FieldDescriptor::TYPE_DOUBLE  ? 8
                              : field->type() == FieldDescriptor::TYPE_FLOAT ? 4
                                                                             : 1;
      cost += kEntryBytes * (length / least_entry);
    }
    if (!in.Skip(length)) return false;
  }
  return in.ConsumedEntireMessage();
}

}  // namespace

std::optional<int64_t> ParseCost(const Descriptor& type,
                                 google::protobuf::io::ZeroCopyInputStream& message) {
  CodedInputStream in(&message);
  int64_t cost = kObjectBytes;
  return AddCost(type, in, cost) ? std::optional(cost) : std::nullopt;
}

}  // namespace matlane
