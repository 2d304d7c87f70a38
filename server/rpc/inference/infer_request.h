// What a ModelInferRequest asks for, in Matlane's terms.

#ifndef MATLANE_SERVER_RPC_INFERENCE_INFER_REQUEST_H_
#define MATLANE_SERVER_RPC_INFERENCE_INFER_REQUEST_H_

#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "base/clock.h"
#include "inference/open_inference.pb.h"
#include "matlane/v1/service.pb.h"

namespace matlane::server {

// The run of a preloaded program. It takes over the inputs' elements.
absl::StatusOr<std::unique_ptr<v1::RunProgramRequest>> TakeRun(
    inference::ModelInferRequest& request);

// Their places in the signature, in the order in which they are wanted.
absl::StatusOr<std::vector<int>> RequestedOutputs(const inference::ModelInferRequest& request,
                                                  const v1::ProgramSignature& signature);

// By its parameter "timeout", counted from now.
Clock::time_point DeadlineOf(const inference::ModelInferRequest& request);

}  // namespace matlane::server

#endif  // MATLANE_SERVER_RPC_INFERENCE_INFER_REQUEST_H_
