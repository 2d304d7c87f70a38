#include "proto/signature.h"

#include <algorithm>
#include <map>
#include <set>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "proto/codec.h"
#include "tensor/sizes.h"

namespace matlane {
namespace {

using Dimension = v1::TensorSpec::Dimension;
using Specs = google::protobuf::RepeatedPtrField<v1::TensorSpec>;

constexpr int64_t kFree = -1;
constexpr size_t kLongestName = 256;
// A run finds each of its names by a search.
constexpr int kMostTensors = 1024;

bool IsPlainText(const std::string& name) {
  return name.size() <= kLongestName && std::ranges::none_of(name, absl::ascii_iscntrl);
}

bool MakesSense(const Dimension& dimension) {
  return dimension.size() >= kFree && dimension.min() >= 0 && IsPlainText(dimension.name()) &&
         (!dimension.has_max() || dimension.max() >= dimension.min());
}

absl::Status CheckSpecs(const char* side, const Specs& specs) {
  if (specs.size() > kMostTensors) {
    return Invalid("the signature has ", specs.size(), " ", side, "; the limit is ", kMostTensors);
  }
  std::set<std::string_view> names;
  for (const v1::TensorSpec& spec : specs) {
    if (spec.name().empty() || !IsPlainText(spec.name()) || !names.insert(spec.name()).second) {
      return Invalid("the signature's ", side, " need distinct, printable names of 1 to ",
                     kLongestName, " bytes");
    }
    ASSIGN_OR_RETURN(const std::optional<DType> dtype, FromProto(spec.name(), spec.dtype()));
    RETURN_IF_ERROR(FromProto(spec.name(), spec.layout()).status());
    if (!dtype || spec.shape_size() > (spec.any_rank() ? 0 : kMaxRank) ||
        !std::ranges::all_of(spec.shape(), MakesSense)) {
      return Invalid("the signature gives ", spec.name(), " no valid dtype and shape");
    }
  }
  return absl::OkStatus();
}

std::string FormatDimension(const Dimension& dimension) {
  if (dimension.size() != kFree) return absl::StrCat(dimension.size());
  const std::string name = dimension.name().empty() ? "" : dimension.name() + ": ";
  if (dimension.has_max()) return absl::StrCat(name, dimension.min(), " to ", dimension.max());
  if (dimension.min() > 0) return absl::StrCat(name, "at least ", dimension.min());
  return name.empty() ? "?" : dimension.name();
}

std::string LayoutPrefix(Layout layout) {
  return layout == Layout::kDense ? "" : absl::StrCat(LayoutName(layout), " ");
}

bool Fits(int64_t size, const Dimension& dimension) {
  if (dimension.size() != kFree) return size == dimension.size();
  return size >= dimension.min() && (!dimension.has_max() || size <= dimension.max());
}

bool Fits(const Tensor& tensor, const v1::TensorSpec& spec) {
  return ToProto(tensor.dtype()) == spec.dtype() &&
         (spec.layout() == v1::LAYOUT_UNSPECIFIED || ToProto(tensor.layout()) == spec.layout()) &&
         (spec.any_rank() || std::ranges::equal(tensor.shape(), spec.shape(),
                                                [](int64_t size, const Dimension& entry) {
                                                  return Fits(size, entry);
                                                }));
}

}  // namespace

absl::Status CheckSignature(const v1::ProgramSignature& signature) {
  RETURN_IF_ERROR(CheckSpecs("inputs", signature.inputs()));
  return CheckSpecs("outputs", signature.outputs());
}

std::string FormatSpec(const v1::TensorSpec& spec) {
  const auto format = [](std::string* out, const Dimension& entry) {
    out->append(FormatDimension(entry));
  };
  const Layout layout = FromProto("", spec.layout()).value().value_or(Layout::kDense);
  const DType dtype = FromProto("", spec.dtype()).value().value_or(DType::kFloat32);
  return absl::StrCat(
      LayoutPrefix(layout), DTypeName(dtype),
      spec.any_rank() ? " of any shape" : " [" + absl::StrJoin(spec.shape(), ", ", format) + "]");
}

std::string FormatType(const Tensor& tensor) {
  return absl::StrCat(LayoutPrefix(tensor.layout()), DTypeName(tensor.dtype()), " ",
                      FormatShape(tensor.shape()));
}

absl::Status CheckInputs(const v1::ProgramSignature& signature, std::span<const Tensor> inputs) {
  // Each named dimension's size, and the first input that has it.
  std::map<std::string_view, std::pair<int64_t, const v1::TensorSpec*>> named;
  for (int i = 0; i < signature.inputs_size(); ++i) {
    const v1::TensorSpec& spec = signature.inputs(i);
    if (!Fits(inputs[i], spec)) {
      return Invalid("the input ", spec.name(), " is ", FormatType(inputs[i]), ", but must be ",
                     FormatSpec(spec));
    }
    for (int axis = 0; axis < spec.shape_size(); ++axis) {
      const Dimension& dimension = spec.shape(axis);
      if (dimension.size() != kFree || dimension.name().empty()) continue;
      const int64_t size = inputs[i].shape()[axis];
      const auto& [first_size, first] =
          named.try_emplace(dimension.name(), size, &spec).first->second;
      if (size == first_size) continue;
      return Invalid("the input ", spec.name(), " is ", FormatType(inputs[i]), ", but must be ",
                     FormatSpec(spec), ", and ", dimension.name(), " is ", first_size, " in ",
                     first->name());
    }
  }
  return absl::OkStatus();
}

}  // namespace matlane
