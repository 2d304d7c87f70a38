#ifndef MATLANE_CLIENT_CPP_REQUEST_H_
#define MATLANE_CLIENT_CPP_REQUEST_H_

#include <google/protobuf/descriptor.h>

#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "matlane/operators.h"
#include "tensor/arrays.h"

namespace matlane::internal {

// An operator's or a program's request. Its operands stay tensors until it is sent, when it is
// known whether each goes inline or ahead.
struct Request {
  struct Operand {
    int field;
    Tensor tensor;
  };

  // The message's type, which also names the RPC.
  const google::protobuf::Descriptor* type = nullptr;
  // The message without its operands, steps and options.
  std::string parameters;
  std::vector<Operand> operands;
  // A program's.
  std::vector<Request> steps;
  CallOptions call;
  // A mistake that shows before the request is sent.
  absl::Status refusal;
};

// Visits the operands of a request, const or not, and of its steps.
template <typename AnyRequest, typename Visit>
void ForEachOperand(AnyRequest& request, const Visit& visit) {
  for (auto& operand : request.operands) visit(operand.tensor);
  for (auto& step : request.steps) ForEachOperand(step, visit);
}

// So that the caller may change its operands from here on. A program's steps have had their turn.
inline void CopyOperandsUnlessLent(Request& request) {
  if (request.call.lend_operands) return;
  for (Request::Operand& operand : request.operands) {
    if (!operand.tensor.local()) continue;
    absl::StatusOr<Tensor> copy = DeepCopy(operand.tensor);
    request.refusal.Update(copy.status());
    if (copy.ok()) operand.tensor = *std::move(copy);
  }
}

}  // namespace matlane::internal

#endif  // MATLANE_CLIENT_CPP_REQUEST_H_
