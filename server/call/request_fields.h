// What the generated operator table reads a request's fields with.

#ifndef MATLANE_SERVER_CALL_REQUEST_FIELDS_H_
#define MATLANE_SERVER_CALL_REQUEST_FIELDS_H_

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "base/status.h"
#include "proto/codec.h"
#include "server/call/operator_table.h"

namespace matlane::server {

using ListField = google::protobuf::RepeatedField<int64_t>;

inline std::vector<int64_t> ListOf(const ListField& list) { return {list.begin(), list.end()}; }

inline int64_t BytesOf(const ListField& list) { return list.size() * int64_t{sizeof(int64_t)}; }

inline bool IsSparse(v1::Layout layout) {
  return layout >= v1::LAYOUT_COO && layout <= v1::LAYOUT_BSC;
}

// Reads the fields that may be wrong. Such a one gives a placeholder and sets status().
class RequestFields : public FirstError {
 public:
  explicit RequestFields(ResolveOperand resolve) : resolve_(resolve) {}

  Tensor Operand(const char* name, v1::Operand& message) { return Check(resolve_(name, message)); }

  std::vector<Tensor> Operands(const char* name,
                               google::protobuf::RepeatedPtrField<v1::Operand>& messages) {
    std::vector<Tensor> tensors;
    if (messages.size() > kMostOperandsInAList) {
      Check<bool>(Exhausted(name, " has ", messages.size(), " tensors; the limit is ",
                            kMostOperandsInAList));
    }
    for (int i = 0; i < messages.size() && status().ok(); ++i) {
      tensors.push_back(Operand(absl::StrCat(name, "[", i, "]").c_str(), messages[i]));
    }
    return tensors;
  }

  // An empty message counts as none.
  std::optional<Tensor> Optional(const char* name, v1::Operand& message) {
    if (message.kind_case() == v1::Operand::KIND_NOT_SET && message.ByteSizeLong() == 0) return {};
    return Operand(name, message);
  }

  template <typename Wire>
  auto Enum(const char* name, Wire value) {
    return Check(FromProto(name, value));
  }

  // For an enum of matlane/choices.h. `last` is its last value on the wire.
  template <typename Choices>
  std::optional<Choices> Choice(const char* name, int value, int last) {
    if (value > 0 && value <= last) return static_cast<Choices>(value - 1);
    if (value != 0) Check<bool>(Invalid(name, " is ", value, ", which is not known here"));
    return {};
  }

  // A list that is either empty or has `kCount` entries, which mean `meaning`.
  template <int kCount>
  std::optional<std::array<int64_t, kCount>> Entries(const char* name, const ListField& list,
                                                     const char* meaning) {
    if (list.size() == kCount) {
      std::array<int64_t, kCount> entries = {};
      std::copy(list.begin(), list.end(), entries.begin());
      return entries;
    }
    if (!list.empty()) {
      Check<bool>(Invalid(name, " has ", list.size(), " entries, but needs ", meaning));
    }
    return {};
  }

 private:
  ResolveOperand resolve_;
};

}  // namespace matlane::server

#endif  // MATLANE_SERVER_CALL_REQUEST_FIELDS_H_
