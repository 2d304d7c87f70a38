#include "matlane/dtype.h"

namespace matlane {

const char* DTypeName(DType dtype) {
  static constexpr const char* kNames[] = {"float64", "float32", "float16", "bfloat16", "int8",
                                           "uint8",   "int32",   "int64",   "bool"};
  return kNames[static_cast<int>(dtype)];
}

std::optional<DType> ParseDType(std::string_view name) {
  for (DType dtype : kAllDTypes) {
    if (name == DTypeName(dtype)) return dtype;
  }
  return std::nullopt;
}

}  // namespace matlane
