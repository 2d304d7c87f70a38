#include "proto/lifted_arrays.h"

#include <google/protobuf/io/coded_stream.h>

#include <set>
#include <utility>

#include "matlane/v1/operators.pb.h"

namespace matlane {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using google::protobuf::io::CodedInputStream;
using google::protobuf::io::CodedOutputStream;
using Allocate = absl::FunctionRef<absl::StatusOr<Buffer>(int64_t)>;

// No budget counts the rest.
constexpr int64_t kMostRestBytes = 64 << 10;
constexpr int kLongestVarint = 10;
// Protobuf refuses a longer tag or length, which writing it again would hide.
constexpr int kLongestTagOrLength = 5;

enum WireType { kVarint, kFixed64, kDelimited, kFixed32 = 5 };

void AppendVarint(uint64_t value, std::string& out) {
  uint8_t bytes[kLongestVarint];
  out.append(bytes, CodedOutputStream::WriteVarint64ToArray(value, bytes));
}

// A program's outputs count towards its digest, and are decoded with its steps.
bool IsOperandOfRequest(const FieldDescriptor& field) {
  return field.message_type() == v1::Operand::descriptor() &&
         (field.containing_type() != v1::RunProgramRequest::descriptor() ||
          field.number() == v1::RunProgramRequest::kInputsFieldNumber);
}

// Each function gives false if the message must be parsed as it is.
class Lifter {
 public:
  Lifter(CodedInputStream& in, Allocate allocate) : in_(in), allocate_(allocate) {}

  // Reads up to the stream's limit. `parent` is the field that holds the message, if any. Our types
  // do not nest without end, so neither does this.
  bool Message(const Descriptor& type, const FieldDescriptor* parent, std::string& out) {
    std::set<const FieldDescriptor*> seen;
    while (in_.BytesUntilLimit() > 0) {
      const int start = in_.CurrentPosition();
      const uint32_t tag = in_.ReadTag();
      if (in_.CurrentPosition() - start > kLongestTagOrLength) return false;
      const FieldDescriptor* field = type.FindFieldByNumber(static_cast<int>(tag >> 3));
      // Protobuf would merge the two, or drop the first.
      const bool repeats = field != nullptr && !field->is_repeated() && !seen.insert(field).second;
      // Every field leaves a tag and a number, so this bounds the arrays' count too.
      rest_bytes_ += 2 * kLongestVarint;
      if (tag == 0 || repeats || rest_bytes_ > kMostRestBytes || !Field(tag, field, parent, out)) {
        return false;
      }
    }
    return true;
  }

  std::vector<Buffer> arrays;

 private:
  bool Field(uint32_t tag, const FieldDescriptor* field, const FieldDescriptor* parent,
             std::string& out) {
    const bool in_array =
        field != nullptr && field->containing_type() == v1::DenseTensor::descriptor();
    if (in_array && (field->number() == v1::DenseTensor::kOffsetFieldNumber ||
                     field->number() == v1::DenseTensor::kNumbersFieldNumber)) {
      return false;
    }
    const uint32_t wire_type = tag & 7;
    if (wire_type == kFixed64 || wire_type == kFixed32) {
      AppendVarint(tag, out);
      return Copy(wire_type == kFixed64 ? 8 : 4, out);
    }
    const int start = in_.CurrentPosition();
    uint64_t value = 0;
    if (wire_type > kDelimited || !in_.ReadVarint64(&value)) return false;
    if (wire_type == kVarint) {
      AppendVarint(tag, out);
      AppendVarint(value, out);
      return true;
    }
    if (in_.CurrentPosition() - start > kLongestTagOrLength ||
        value > static_cast<uint64_t>(in_.BytesUntilLimit())) {
      return false;
    }
    const int length = static_cast<int>(value);
    if (in_array && field->number() == v1::DenseTensor::kDataFieldNumber && length > 0) {
      return Array(length, *parent, out);
    }
    AppendVarint(tag, out);
    if (field == nullptr || field->message_type() == nullptr ||
        (parent == nullptr && !IsOperandOfRequest(*field))) {
      AppendVarint(length, out);
      return Copy(length, out);
    }
    std::string inner;
    const CodedInputStream::Limit outer = in_.PushLimit(length);
    if (!Message(*field->message_type(), field, inner)) return false;
    in_.PopLimit(outer);
    AppendVarint(inner.size(), out);
    out += inner;
    return true;
  }

  bool Copy(int length, std::string& out) {
    rest_bytes_ += length;
    if (rest_bytes_ > kMostRestBytes) return false;
    out.resize(out.size() + length);
    return in_.ReadRaw(out.data() + out.size() - length, length);
  }

  bool Array(int length, const FieldDescriptor& role, std::string& out) {
    // Indices may stay with a kept result for good.
    const bool values = role.name() == "dense" || role.name() == "values";
    absl::StatusOr<Buffer> array = values ? allocate_(length) : Buffer::Allocate(length);
    if (!array.ok() || !in_.ReadRaw(array->data(), length)) return false;
    arrays.push_back(*std::move(array));
    AppendVarint(v1::DenseTensor::kOffsetFieldNumber << 3 | kVarint, out);
    AppendVarint(arrays.size(), out);
    return true;
  }

  CodedInputStream& in_;
  const Allocate allocate_;
  int64_t rest_bytes_ = 0;
};

}  // namespace

std::optional<LiftedRequest> LiftArrays(const Descriptor& type,
                                        google::protobuf::io::ZeroCopyInputStream& message,
                                        int64_t size, Allocate allocate) {
  if (size >= INT32_MAX) return std::nullopt;
  CodedInputStream in(&message);
  in.PushLimit(static_cast<int>(size));
  Lifter lifter(in, allocate);
  std::string rest;
  if (!lifter.Message(type, nullptr, rest)) return std::nullopt;
  return LiftedRequest{std::move(rest), std::move(lifter.arrays)};
}

}  // namespace matlane
