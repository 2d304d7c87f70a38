// From each operator's request message to its plan.

#ifndef MATLANE_SERVER_CALL_OPERATOR_TABLE_H_
#define MATLANE_SERVER_CALL_OPERATOR_TABLE_H_

#include <cstdint>
#include <span>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "graph/plan.h"
#include "matlane/v1/operators.pb.h"

namespace matlane::graph {
class Backward;
}

namespace matlane::server {

// Gives the tensor that an operand's message stands for. `name` is the field's.
using ResolveOperand = absl::FunctionRef<absl::StatusOr<Tensor>(const char* name, v1::Operand&)>;

inline constexpr int kMostOperandsInAList = 4096;

// What a request asks of the host, apart from its operands.
struct HostNeeds {
  // Preparing it reads and rearranges every element.
  bool builds_pattern = false;
  // The size of its plan's copy of its lists.
  int64_t list_bytes = 0;
};

struct Operator {
  // The RPC's.
  const char* name;
  // The most that it gives.
  int results;
  const google::protobuf::Message& (*prototype)();
  // For all three, `request` has the prototype's type.
  HostNeeds (*needs)(const google::protobuf::Message& request);
  absl::StatusOr<graph::Plan> (*plan)(google::protobuf::Message& request, ResolveOperand resolve);
  // For a request that has been planned. Null if the operator has no gradient.
  void (*differentiate)(google::protobuf::Message& request, ResolveOperand resolve,
                        graph::Backward& backward) = nullptr;
};

// In the order of OperatorCall's fields.
std::span<const Operator> Operators();

}  // namespace matlane::server

#endif  // MATLANE_SERVER_CALL_OPERATOR_TABLE_H_
