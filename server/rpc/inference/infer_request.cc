#include "server/rpc/inference/infer_request.h"

#include <cstring>
#include <map>
#include <numeric>
#include <string>
#include <type_traits>
#include <utility>

#include "base/status.h"
#include "matlane/dense_tensor.h"
#include "server/rpc/inference/model.h"
#include "tensor/sizes.h"

namespace matlane::server {
namespace {

using Request = inference::ModelInferRequest;
using Parameters = google::protobuf::Map<std::string, inference::InferParameter>;

// As for CallOptions.name.
constexpr size_t kMaxNameBytes = 256;

// Other parameters are ignored, but these would change what the reply means.
absl::Status CheckParameters(const Parameters& parameters) {
  for (const char* name : {"classification", "shared_memory_region"}) {
    if (parameters.count(name) == 0) continue;
    return absl::UnimplementedError(absl::StrCat("the parameter ", name, " is not supported"));
  }
  return absl::OkStatus();
}

template <typename Element, typename Listed>
absl::StatusOr<std::string> Pack(const google::protobuf::RepeatedField<Listed>& list,
                                 const char* field, const Request::InferInputTensor& input) {
  if (const int64_t count = SatProduct(Shape(input.shape().begin(), input.shape().end()));
      list.size() != count) {
    return Invalid("its shape has ", count, " elements, but contents.", field, " has ",
                   list.size());
  }
  std::string bytes(list.size() * sizeof(Element), '\0');
  for (int i = 0; i < list.size(); ++i) {
    if constexpr (!std::is_same_v<Element, Listed>) {
      if (!std::in_range<Element>(list[i])) {
        return Invalid("contents.", field, "[", i, "] is ", list[i], ", which is not ",
                       input.datatype());
      }
    }
    const auto element = static_cast<Element>(list[i]);
    std::memcpy(&bytes[i * sizeof(Element)], &element, sizeof(Element));
  }
  return bytes;
}

absl::StatusOr<std::string> PackContents(const Request::InferInputTensor& input, v1::DType dtype) {
  const inference::InferTensorContents& contents = input.contents();
  switch (dtype) {
    case v1::DTYPE_FLOAT64:
      return Pack<double>(contents.fp64_contents(), "fp64_contents", input);
    case v1::DTYPE_FLOAT32:
      return Pack<float>(contents.fp32_contents(), "fp32_contents", input);
    case v1::DTYPE_INT8:
      return Pack<int8_t>(contents.int_contents(), "int_contents", input);
    case v1::DTYPE_UINT8:
      return Pack<uint8_t>(contents.uint_contents(), "uint_contents", input);
    case v1::DTYPE_INT32:
      return Pack<int32_t>(contents.int_contents(), "int_contents", input);
    case v1::DTYPE_INT64:
      return Pack<int64_t>(contents.int64_contents(), "int64_contents", input);
    case v1::DTYPE_BOOL:
      return Pack<bool>(contents.bool_contents(), "bool_contents", input);
    default:
      return Invalid(input.datatype(), " elements must be in raw_input_contents");
  }
}

// `raw` is null if the request has no raw contents.
absl::Status TakeInput(Request::InferInputTensor& input, std::string* raw, v1::DenseTensor& out) {
  RETURN_IF_ERROR(CheckParameters(input.parameters()));
  ASSIGN_OR_RETURN(const v1::DType dtype, ParseDatatype(input.datatype()));
  if (input.shape_size() > kMaxRank) {
    return Invalid("it has rank ", input.shape_size(), "; the limit is ", kMaxRank);
  }
  for (const int64_t size : input.shape()) {
    if (size < 0) return Invalid("its shape has a dimension of ", size);
  }
  out.set_dtype(dtype);
  *out.mutable_shape() = input.shape();
  if (raw == nullptr) {
    ASSIGN_OR_RETURN(*out.mutable_data(), PackContents(input, dtype));
    input.clear_contents();
  } else if (input.contents().ByteSizeLong() > 0) {
    return Invalid("it has contents, but the request has raw_input_contents");
  } else {
    out.set_data(std::move(*raw));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::unique_ptr<v1::RunProgramRequest>> TakeRun(Request& request) {
  const int raw = request.raw_input_contents_size();
  if (raw > 0 && raw != request.inputs_size()) {
    return Invalid("the request has ", request.inputs_size(), " inputs, but ", raw,
                   " raw_input_contents");
  }
  auto run = std::make_unique<v1::RunProgramRequest>();
  if (request.id().size() <= kMaxNameBytes) run->mutable_options()->set_name(request.id());
  run->mutable_preloaded()->set_name(request.model_name());
  for (int i = 0; i < request.inputs_size(); ++i) {
    Request::InferInputTensor& input = *request.mutable_inputs(i);
    const absl::Status status =
        TakeInput(input, raw > 0 ? request.mutable_raw_input_contents(i) : nullptr,
                  *run->add_inputs()->mutable_dense());
    if (!status.ok()) return WithContext("input " + QuotedName(input.name()), status);
    run->mutable_preloaded()->add_input_names(std::move(*input.mutable_name()));
  }
  return run;
}

absl::StatusOr<std::vector<int>> RequestedOutputs(const Request& request,
                                                  const v1::ProgramSignature& signature) {
  std::vector<int> places;
  if (request.outputs().empty()) {
    places.resize(signature.outputs_size());
    std::iota(places.begin(), places.end(), 0);
    return places;
  }
  constexpr int kTaken = -1;
  std::map<std::string_view, int> by_name;
  for (int i = 0; i < signature.outputs_size(); ++i) by_name[signature.outputs(i).name()] = i;
  for (const Request::InferRequestedOutputTensor& output : request.outputs()) {
    const std::string label = "output " + QuotedName(output.name());
    const auto found = by_name.find(output.name());
    if (found == by_name.end()) {
      return Invalid("the program has no ", label, "; its first of ", signature.outputs_size(),
                     " is ", QuotedName(signature.outputs(0).name()));
    }
    if (found->second == kTaken) return Invalid(label, " is asked for twice");
    RETURN_IF_ERROR(WithContext(label, CheckParameters(output.parameters())));
    places.push_back(std::exchange(found->second, kTaken));
  }
  return places;
}

Clock::time_point DeadlineOf(const Request& request) {
  const auto timeout = request.parameters().find("timeout");
  if (timeout == request.parameters().end()) return kNever;
  // At most one of them is set, and 0 means no limit.
  const std::chrono::duration<double, std::micro> wait(
      static_cast<double>(timeout->second.int64_param()) +
      static_cast<double>(timeout->second.uint64_param()));
  return wait.count() > 0 ? After(wait) : kNever;
}

}  // namespace matlane::server
