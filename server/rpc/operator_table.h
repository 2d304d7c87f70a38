// From each operator's request message to its plan.

#ifndef MATLANE_SERVER_RPC_OPERATOR_TABLE_H_
#define MATLANE_SERVER_RPC_OPERATOR_TABLE_H_

#include <span>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "kernels/ops/plan.h"
#include "matlane/v1/operators.pb.h"

namespace matlane::server {

// Gives the tensor that an operand's message stands for. `name` is the field's.
using ResolveOperand = absl::FunctionRef<absl::StatusOr<Tensor>(const char* name, v1::Operand&)>;

struct Operator {
  // The RPC's.
  const char* name;
  const google::protobuf::Message& (*prototype)();
  // `request` has the prototype's type.
  absl::StatusOr<kernels::Plan> (*plan)(google::protobuf::Message& request, ResolveOperand resolve);
};

// In the order of OperatorCall's fields.
std::span<const Operator> Operators();

}  // namespace matlane::server

#endif  // MATLANE_SERVER_RPC_OPERATOR_TABLE_H_
