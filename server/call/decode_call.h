// From the request of an operator or a program to a planned call.

#ifndef MATLANE_SERVER_CALL_DECODE_CALL_H_
#define MATLANE_SERVER_CALL_DECODE_CALL_H_

#include <memory>

#include "absl/status/statusor.h"
#include "matlane/v1/service.pb.h"
#include "server/call/call.h"

namespace matlane::server {

struct CallRequest {
  int method;
  // Null if none is set that this server knows.
  std::unique_ptr<google::protobuf::Message> message;
};

// An empty request of an operator, or of RunProgram.
CallRequest NewRequest(int method);

// Both take the request out of its wrapper.
CallRequest TakeRequest(v1::OperatorCall& wrapper);
CallRequest TakeRequest(v1::ExecuteCall& wrapper);

// The priority that it asks for, brought within the range.
int PriorityOf(const CallRequest& request);

// Sets the call's options, even if the request is then refused.
absl::StatusOr<PlannedCall> DecodeCall(CallRequest request, const Store& store, Call& call);

}  // namespace matlane::server

#endif  // MATLANE_SERVER_CALL_DECODE_CALL_H_
