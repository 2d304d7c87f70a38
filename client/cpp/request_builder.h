// What the generated operators build their requests with.

#ifndef MATLANE_CLIENT_CPP_REQUEST_BUILDER_H_
#define MATLANE_CLIENT_CPP_REQUEST_BUILDER_H_

#include <google/protobuf/repeated_field.h>

#include <cstdint>
#include <utility>
#include <vector>

#include "client/cpp/request.h"

namespace matlane::internal {

// Parameters are set on the message, through ->. Operands stay tensors beside it.
template <typename Message>
class RequestBuilder {
 public:
  Message* operator->() { return &message_; }

  void Add(int field_number, const Tensor& operand) {
    operands_.push_back({field_number, operand});
  }

  void Add(int field_number, const std::vector<Tensor>& operands) {
    for (const Tensor& operand : operands) Add(field_number, operand);
  }

  Request Finish(const CallOptions& call) {
    return {.type = Message::descriptor(),
            .parameters = message_.SerializeAsString(),
            .operands = std::move(operands_),
            .call = call};
  }

 private:
  Message message_;
  std::vector<Request::Operand> operands_;
};

// For an enum of matlane/choices.h.
template <typename Wire, typename Choices>
Wire ToWire(Choices value) {
  return static_cast<Wire>(static_cast<int>(value) + 1);
}

template <typename List>
void Assign(const List& list, google::protobuf::RepeatedField<int64_t>& field) {
  field.Assign(list.begin(), list.end());
}

}  // namespace matlane::internal

#endif  // MATLANE_CLIENT_CPP_REQUEST_BUILDER_H_
