#ifndef MATLANE_SERVER_CALL_DECODE_PROGRAM_H_
#define MATLANE_SERVER_CALL_DECODE_PROGRAM_H_

#include "absl/status/statusor.h"
#include "matlane/v1/operators.pb.h"
#include "server/call/call.h"

namespace matlane::server {

// Takes the steps from the caller's team's cache, or else decodes them and puts them there.
absl::StatusOr<PlannedCall> DecodeProgram(v1::RunProgramRequest& request, const Store& store,
                                          Call& call);

}  // namespace matlane::server

#endif  // MATLANE_SERVER_CALL_DECODE_PROGRAM_H_
