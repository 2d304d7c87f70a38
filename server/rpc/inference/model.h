// A saved program as the Open Inference Protocol sees it.

#ifndef MATLANE_SERVER_RPC_INFERENCE_MODEL_H_
#define MATLANE_SERVER_RPC_INFERENCE_MODEL_H_

#include <string>

#include "absl/status/statusor.h"
#include "inference/open_inference.pb.h"
#include "server/call/preloaded_program.h"

namespace matlane::server {

// Always means the newest version, for the tools that take a version to be a number.
inline constexpr char kNumberedVersion[] = "1";

absl::Status NotDense(const PreloadedProgram& program, const v1::TensorSpec& spec);

// Whether the protocol can carry its tensors, and it is the `version` asked for, if that is given.
absl::Status CheckModel(const PreloadedProgram& program, const std::string& version);

// "FP32", "INT64" and so on.
std::string DatatypeOf(v1::DType dtype);
absl::StatusOr<v1::DType> ParseDatatype(const std::string& datatype);

inference::ModelMetadataResponse MetadataOf(const PreloadedProgram& program);
inference::ModelConfigResponse ConfigOf(const PreloadedProgram& program);

}  // namespace matlane::server

#endif  // MATLANE_SERVER_RPC_INFERENCE_MODEL_H_
