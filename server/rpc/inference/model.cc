#include "server/rpc/inference/model.h"

#include <utility>
#include <vector>

#include "absl/strings/str_join.h"
#include "base/status.h"

namespace matlane::server {
namespace {

constexpr char kPlatform[] = "matlane";
constexpr std::string_view kTypePrefix = "TYPE_";

constexpr std::pair<v1::DType, inference::DataType> kDatatypes[] = {
    {v1::DTYPE_FLOAT64, inference::TYPE_FP64}, {v1::DTYPE_FLOAT32, inference::TYPE_FP32},
    {v1::DTYPE_FLOAT16, inference::TYPE_FP16}, {v1::DTYPE_BFLOAT16, inference::TYPE_BF16},
    {v1::DTYPE_INT8, inference::TYPE_INT8},    {v1::DTYPE_UINT8, inference::TYPE_UINT8},
    {v1::DTYPE_INT32, inference::TYPE_INT32},  {v1::DTYPE_INT64, inference::TYPE_INT64},
    {v1::DTYPE_BOOL, inference::TYPE_BOOL}};
static_assert(std::size(kDatatypes) == v1::DType_MAX);

inference::DataType TypeOf(v1::DType dtype) {
  for (const auto& [ours, theirs] : kDatatypes) {
    if (ours == dtype) return theirs;
  }
  return inference::TYPE_INVALID;
}

// The protocol has no way to say that the rank is free.
void SetDimensions(const v1::TensorSpec& spec, google::protobuf::RepeatedField<int64_t>& dims) {
  if (spec.any_rank()) dims.Add(-1);
  for (const v1::TensorSpec::Dimension& dimension : spec.shape()) dims.Add(dimension.size());
}

void Describe(const v1::TensorSpec& spec, inference::ModelMetadataResponse::TensorMetadata& out) {
  out.set_name(spec.name());
  out.set_datatype(DatatypeOf(spec.dtype()));
  SetDimensions(spec, *out.mutable_shape());
}

template <typename InputOrOutput>
void Describe(const v1::TensorSpec& spec, InputOrOutput& out) {
  out.set_name(spec.name());
  out.set_data_type(TypeOf(spec.dtype()));
  SetDimensions(spec, *out.mutable_dims());
}

template <typename Model>
void SetNames(const PreloadedProgram& program, Model& model) {
  model.set_name(program.name);
  model.set_platform(kPlatform);
}

}  // namespace

absl::Status NotDense(const PreloadedProgram& program, const v1::TensorSpec& spec) {
  return absl::UnimplementedError(absl::StrCat(
      QuotedName(spec.name()), " of the program ", QuotedName(program.name),
      " is not dense, so the Open Inference Protocol cannot carry it; use Matlane's clients"));
}

absl::Status CheckModel(const PreloadedProgram& program, const std::string& version) {
  if (!version.empty() && version != kNumberedVersion && version != program.version) {
    return absl::NotFoundError(absl::StrCat("the program ", QuotedName(program.name),
                                            " has no version ", QuotedName(version),
                                            " here; it is at ", program.version));
  }
  for (const auto* specs : {&program.signature.inputs(), &program.signature.outputs()}) {
    for (const v1::TensorSpec& spec : *specs) {
      // Where it is unspecified, only a run can tell.
      if (spec.layout() > v1::LAYOUT_DENSE) return NotDense(program, spec);
    }
  }
  return absl::OkStatus();
}

std::string DatatypeOf(v1::DType dtype) {
  return inference::DataType_Name(TypeOf(dtype)).substr(kTypePrefix.size());
}

absl::StatusOr<v1::DType> ParseDatatype(const std::string& datatype) {
  std::vector<std::string> known;
  for (const auto& [ours, theirs] : kDatatypes) {
    if (known.emplace_back(DatatypeOf(ours)) == datatype) return ours;
  }
  return Invalid("the datatype ", QuotedName(datatype), " is not one of ",
                 absl::StrJoin(known, ", "));
}

inference::ModelMetadataResponse MetadataOf(const PreloadedProgram& program) {
  inference::ModelMetadataResponse metadata;
  SetNames(program, metadata);
  metadata.add_versions(kNumberedVersion);
  metadata.add_versions(program.version);
  for (const auto& spec : program.signature.inputs()) Describe(spec, *metadata.add_inputs());
  for (const auto& spec : program.signature.outputs()) Describe(spec, *metadata.add_outputs());
  return metadata;
}

inference::ModelConfigResponse ConfigOf(const PreloadedProgram& program) {
  inference::ModelConfigResponse response;
  inference::ModelConfig& config = *response.mutable_config();
  SetNames(program, config);
  for (const auto& spec : program.signature.inputs()) Describe(spec, *config.add_input());
  for (const auto& spec : program.signature.outputs()) Describe(spec, *config.add_output());
  return response;
}

}  // namespace matlane::server
