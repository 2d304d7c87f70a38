// What the requests of operators, programs and downloads share.

#ifndef MATLANE_SERVER_CALL_DECODE_OPERAND_H_
#define MATLANE_SERVER_CALL_DECODE_OPERAND_H_

#include <string>

#include "absl/status/statusor.h"
#include "matlane/v1/operators.pb.h"
#include "proto/codec.h"
#include "server/call/call.h"

namespace matlane::server {

// Every operator's and program's request has them as its first field.
const v1::CallOptions& OptionsOf(const google::protobuf::Message& request);

// The caller's label, safe for logs.
absl::StatusOr<std::string> EscapedName(const v1::CallOptions& options);

absl::StatusOr<Tensor> FindResident(const v1::ResidentTensor& id, const Store& store);

// Whether decoding an operator's or a program's request may copy large arrays out of a lane's
// memory.
bool CopiesSharedOperands(const google::protobuf::Message& request);

// Reads the call's arrays from its lane's memory. Large arrays of plain floats stay there, exposed,
// and all others are copied at the call's expense. A call without a lane may have lifted arrays
// instead. Null for one that has neither.
SharedReader TakeSharedOperands(Call& call);

// These give an operand's tensor, and add it to the call's account. The second takes inline ones
// too.
absl::StatusOr<Tensor> Resolve(const std::string& name, const v1::ResidentTensor& id,
                               const Store& store, PlannedCall& planned);
absl::StatusOr<Tensor> Resolve(const std::string& name, v1::Operand& message, const Store& store,
                               PlannedCall& planned, const SharedReader& shared = nullptr);

}  // namespace matlane::server

#endif  // MATLANE_SERVER_CALL_DECODE_OPERAND_H_
