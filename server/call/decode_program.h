#ifndef MATLANE_SERVER_CALL_DECODE_PROGRAM_H_
#define MATLANE_SERVER_CALL_DECODE_PROGRAM_H_

#include <memory>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "matlane/v1/operators.pb.h"
#include "server/call/call.h"

namespace matlane::server {

// Takes the steps from the caller's team's cache, or else decodes them and puts them there.
absl::StatusOr<PlannedCall> DecodeProgram(v1::RunProgramRequest& request, const Store& store,
                                          Call& call);

// What one of a saved program's inputs always is: the index of a run's argument, or a weight.
using BoundInput = std::variant<int, Tensor>;

// Decodes steps that read `inputs` into a program that takes only the `arguments`, and holds the
// weights. Its sizes must already count in arguments.
absl::StatusOr<std::shared_ptr<const PreparedProgram>> PrepareBound(
    v1::RunProgramRequest& steps, std::span<const BoundInput> inputs, int arguments,
    const Store& store);

// The host memory that it takes, without any weights.
int64_t BytesOf(const PreparedProgram& program);

// Makes `planned`, which has accounted for the inputs, a run on them. `digest` names the program in
// batches and in the cache of graphs. If it is empty, the call pays for the program.
void PlanRun(const std::shared_ptr<const PreparedProgram>& program, const std::string& digest,
             std::vector<Tensor> inputs, PlannedCall& planned, Call& call);

}  // namespace matlane::server

#endif  // MATLANE_SERVER_CALL_DECODE_PROGRAM_H_
