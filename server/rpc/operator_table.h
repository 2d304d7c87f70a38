// From each operator's request message to its plan.

#ifndef MATLANE_SERVER_RPC_OPERATOR_TABLE_H_
#define MATLANE_SERVER_RPC_OPERATOR_TABLE_H_

#include <span>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "matlane/v1/operators.pb.h"
#include "server/call.h"

namespace matlane::server {

// Fills in a message from the request's bytes.
using ParseRequest = absl::FunctionRef<absl::Status(google::protobuf::Message&)>;

struct Operator {
  // The RPC's.
  const char* name;
  // Sets `options` even if the request is then refused.
  absl::StatusOr<PlannedCall> (*plan)(ParseRequest parse, v1::CallOptions& options);
};

std::span<const Operator> Operators();

}  // namespace matlane::server

#endif  // MATLANE_SERVER_RPC_OPERATOR_TABLE_H_
