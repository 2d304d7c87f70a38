#ifndef MATLANE_CLIENT_CPP_REQUEST_H_
#define MATLANE_CLIENT_CPP_REQUEST_H_

#include <google/protobuf/descriptor.h>

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "client/cpp/encoded_program.h"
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
  // The message without its operands and options.
  std::string parameters;
  std::vector<Operand> operands;
  // Set for a run of a program, whose declared inputs are then the operands.
  std::shared_ptr<const EncodedProgram> program;
  CallOptions call;
  // A mistake that shows before the request is sent.
  absl::Status refusal;
};

// Visits the tensors that travel with a request, a program's extra inputs included.
template <typename Visit>
void ForEachOperand(const Request& request, const Visit& visit) {
  for (const Request::Operand& operand : request.operands) visit(operand.tensor);
  if (request.program == nullptr) return;
  for (const auto& extra : request.program->steps->extra_inputs) visit(extra.tensor);
}

// Whether an asynchronous call reads memory that is still its caller's.
inline bool HasLentOperands(const Request& request) {
  return request.call.lend_operands ||
         (request.program != nullptr && request.program->steps->has_lent_operands);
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
